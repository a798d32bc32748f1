# Give this after docker-compose.client.yml, with --build. It needs NVIDIA's container toolkit.
services:
  client:
    image: upstander-client-cuda
    build:
      args: {DEVICE: cuda}
    environment: {UPSTANDER_DEVICE: cuda}
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}
