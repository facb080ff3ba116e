# drover_module(NAME FOLDER [EXCEPT file...] USES target...) builds every source under FOLDER as drover_NAME.
#
# The root of the tree is on no include path. Each module exports a folder that holds only a link to the module
# itself, so including a header of a module that is not among its USES, or theirs, fails to compile.
function(drover_module name folder)
  cmake_parse_arguments(module "" "" "EXCEPT;USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.c)
  foreach(file ${module_EXCEPT})
    list(REMOVE_ITEM sources ${PROJECT_SOURCE_DIR}/${file})
  endforeach()
  add_library(drover_${name} STATIC ${sources})
  target_link_libraries(drover_${name} PUBLIC ${module_USES})
  if(folder MATCHES "^engine/")
    set_property(GLOBAL APPEND PROPERTY DROVER_ENGINE_OBJECTS $<TARGET_OBJECTS:drover_${name}>)
  endif()
  drover_export_folder(drover_${name} ${folder})
  drover_embed_assets(drover_${name} ${folder})
endfunction()

function(drover_export_folder target folder)
  set(view ${PROJECT_BINARY_DIR}/modules/${target})
  get_filename_component(parent ${view}/${folder} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${view}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC ${view})
endfunction()

# A file in any assets/ folder of a module becomes a string in the program: assets/page.html is declared as
# `asset_page_html` by "assets/page.html.h".
function(drover_embed_assets target folder)
  file(GLOB_RECURSE assets CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*)
  list(FILTER assets INCLUDE REGEX "/assets/[^/]+$")
  set(out ${PROJECT_BINARY_DIR}/generated/${target})
  foreach(asset ${assets})
    get_filename_component(file ${asset} NAME)
    string(MAKE_C_IDENTIFIER asset_${file} symbol)
    file(CONFIGURE OUTPUT ${out}/assets/${file}.h CONTENT "extern const char ${symbol}[];\n")
    add_custom_command(OUTPUT ${out}/${file}.c DEPENDS ${asset} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
      COMMAND ${CMAKE_COMMAND} -DINPUT=${asset} -DOUTPUT=${out}/${file}.c -DSYMBOL=${symbol}
              -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake VERBATIM)
    target_sources(${target} PRIVATE ${out}/${file}.c)
  endforeach()
  if(assets)
    target_include_directories(${target} PUBLIC ${out})
  endif()
endfunction()
