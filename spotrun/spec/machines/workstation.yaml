# A current machine, with every key that its card needs. Put in the prices that you are quoted.
name: Workstation
gpu: RTX 5090
count: 2
gpu_price: $1,999    # each, at its launch
host_price: $2,000   # a guess at everything else; or give `price`, for the whole machine
lifetime: 3 years
resale: 20%
utilization: 25%     # the share of the time that it is busy
electricity: 0.20    # USD a kWh
gpu_watts: 575
system_watts: 250
idle_watts: 100
efficiency: 92%
