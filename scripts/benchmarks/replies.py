"""Whole replies to real text: a batch beside CTranslate2, and drafting beside plain decoding."""

import random
from functools import partial
from itertools import accumulate
from typing import Any

import ctranslate2
import transformers
from rounds import Contender, Engine, Outputs, Setting, interleave, model_folder, report, timed

REPLIES, PROMPT_TOKENS, REPLY_TOKENS = 32, 32, (8, 128)
PASSAGE = (
    "The drovers left the hills at the end of September with four hundred cattle and a dozen dogs. They "
    "walked twelve miles a day along the green roads, which spared the animals their feet and the men the"
    " tolls. At night they slept beside the herd, and by the middle of October they had sold every beast "
    "at the fair in Barnet."
)
REQUESTS = {
    "chat": "Why is the sky blue, and why are sunsets red?",
    "rewriting": f"Repeat this text, with September changed to August:\n\n{PASSAGE}",
}


def batch_of(generator: ctranslate2.Generator, prompts: list[list[str]], lengths: list[int]) -> Outputs:
    """Returning true takes a finished reply out of CTranslate2's batch."""
    replies: list[list[int]] = [[] for _ in prompts]

    def take(step: ctranslate2.GenerationStepResult) -> bool:
        replies[step.batch_id].append(step.token_id)
        return len(replies[step.batch_id]) == lengths[step.batch_id]

    longest = max(map(len, prompts)) + max(lengths)
    generator.generate_batch(
        prompts, max_length=longest, end_token=[], include_prompt_in_result=False, callback=take
    )
    return [token for reply in replies for token in reply]


def uneven_replies(setting: Setting, model: str) -> None:
    """The prompts are equally long, since CTranslate2 reads what lies past the shortest a token at a time."""
    folder = model_folder(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    ids = tokenizer.encode(PASSAGE)
    prompts = [ids[first : first + PROMPT_TOKENS] for first in range(REPLIES)]
    draw = random.Random(0)
    lengths = [draw.randint(*REPLY_TOKENS) for _ in prompts]
    rows = [{"ids": prompt, "new_tokens": length} for prompt, length in zip(prompts, lengths, strict=True)]
    converted = str(setting.scratch / "ctranslate2")
    ctranslate2.converters.TransformersConverter(str(folder)).convert(converted, quantization="int8")
    generator = ctranslate2.Generator(converted, compute_type="int8", intra_threads=setting.threads)
    pieces = [tokenizer.convert_ids_to_tokens(prompt) for prompt in prompts]
    contenders: dict[str, Contender] = {
        "int8": Engine(setting, work="replies", model=folder, precision="int8", rows=rows),
        "CTranslate2 int8": timed(partial(batch_of, generator, pieces, lengths)),
    }
    records = interleave(contenders, setting.rounds)
    report(f"{model}, {REPLIES} replies of {sum(lengths)} tokens", records, *contenders)
    # The two round differently, so each is checked against fp32, and only on first tokens.
    exact = Engine(setting, work="replies", model=folder, rows=[{"ids": prompt} for prompt in prompts])()[1]
    starts = list(accumulate([0, *lengths[:-1]]))
    for name, record in records.items():
        tokens = record.outputs[0]
        same = sum(tokens[start] == first for start, first in zip(starts, exact, strict=True))
        print(f"  {name} starts {same} replies as fp32 does")
        if len(tokens) != sum(lengths) or (name == "int8" and same < REPLIES * 3 / 4):
            raise SystemExit("the replies are wrong, so the times are not of the same work")


def drafting(setting: Setting, model: str) -> None:
    """A reply of a given length is never drafted, so that is the plain side."""
    folder = model_folder(model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for name, request in REQUESTS.items():
        chat = [{"role": "user", "content": request}]
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        for precision in ("fp32", "int8"):
            job: dict[str, Any] = {
                "work": "generate",
                "model": folder,
                "precision": precision,
                "rows": [{"ids": ids}],
            }
            drafted = Engine(setting, **job, new_tokens=128, open_ended=True)
            reply = drafted()[1]
            plain = Engine(setting, **job, new_tokens=len(reply))
            records = interleave({"drafted": drafted, "plain": plain}, setting.rounds)
            report(f"{model}, {len(reply)} tokens of {name} in {precision}", records, "drafted", "plain")
            if records["plain"].outputs[0] != reply:
                raise SystemExit("drafting changed the reply")
