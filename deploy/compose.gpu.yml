# docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up
services:
  head:
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]
  launcher:
    command: ${APEX_ARGS:-pong} --device cuda
