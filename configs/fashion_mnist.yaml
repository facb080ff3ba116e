# Trains ResNet-18 on half of Fashion-MNIST for one pass, and scores it on the test set.
# The files come from Debian's dataset-fashion-mnist.

precision_sweep:
  workloads: [resnet18]
  precisions: [fp32]
  batch_size: [100]
  train_steps: 300
  log_steps: 50
  warmup: 0
  repeats: 1
  resnet18:
    image_size: 28
    images: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
    test_images: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    test_labels: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
