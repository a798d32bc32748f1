# Give this after docker-compose.yml, with --build. It needs NVIDIA's container toolkit.
x-gpu: &gpu
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  provision:
    build:
      args: {DEVICE: cuda}
  site-01: *gpu
  site-02: *gpu
  site-03: *gpu
  public-site: *gpu
