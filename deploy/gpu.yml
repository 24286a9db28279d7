# TORCH_INDEX=... docker compose --file docker-compose.yml --file deploy/gpu.yml up --build --detach
services:
  code:
    build:
      args:
        TORCH_INDEX: ${TORCH_INDEX:?name the index of PyTorch's wheels for your CUDA}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
