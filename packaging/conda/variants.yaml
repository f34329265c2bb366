# rattler-build builds the programs once for each device, unless it is given one, as in --variant device=cpu.
device:
  - cpu
  - cuda
