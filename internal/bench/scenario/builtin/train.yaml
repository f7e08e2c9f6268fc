# How many GPUs can this storage feed, with checkpoint stalls counted?
version: 1
name: train
size: 4GiB
for: 10s # each trial of the search
train:
  # A preset gives compute, batch, sample_size, samples_per_file, readers and
  # target. Set any of them here to describe your own job.
  preset: resnet50-h100
  checkpoint: llama3-8b
  checkpoint_every: 30m
  # Set gpus to run one trial instead of searching.
  max_gpus: 64
