# A detector small enough to learn simple shapes in seconds on a CPU, in the model format of Ultralytics.
nc: 3
backbone:
  - [-1, 1, Conv, [16, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Conv, [32, 3, 2]]
  - [-1, 1, Conv, [32, 3, 1]]
head:
  - [[3], 1, Detect, [nc]]
