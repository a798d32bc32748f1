# Give this after docker-compose.yml, with --build. It needs NVIDIA's container toolkit.
x-gpu: &gpu
  image: upstander-client-cuda
  # A site that finds no GPU then says so, and does not quietly train on its processor.
  environment: {UPSTANDER_DEVICE: cuda}
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  provision:
    image: upstander-client-cuda
    build:
      args: {DEVICE: cuda}
  site-01: *gpu
  site-02: *gpu
  site-03: *gpu
  public-site: *gpu
