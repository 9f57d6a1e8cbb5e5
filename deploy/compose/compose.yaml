# The controller on one machine, beside the engine that runs its sandboxes.
#
#   ../image/build
#   export DOCKER_GID=$(stat -c %g /var/run/docker.sock)
#   docker compose up -d
#   docker compose run --rm agent ls
services:
  controller:
    image: ${SANDGATE_CONTROLLER_IMAGE:-sandgate:latest}
    command: [serve, --config, /etc/sandgate/controller.toml]
    restart: unless-stopped
    # Longer than the drain.
    stop_grace_period: 30s
    environment:
      # Logins for private registries, if the variable is set.
      - DOCKER_AUTH_CONFIG
    ports:
      - 127.0.0.1:${SANDGATE_PORT:-7464}:7464
    volumes:
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      # The directory, since a mounted file would not follow an editor that replaces it.
      - ./config:/etc/sandgate:ro
      - state:/var/lib/sandgate
      - client:/run/sandgate
    group_add:
      - ${DOCKER_GID:?set it to the group of the Docker socket}
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, sandgate, ls]
      interval: 5s
      start_period: 30s

  # Stands in for your program. It gets a certificate, and neither the socket nor the CA's key.
  agent:
    image: ${SANDGATE_CONTROLLER_IMAGE:-sandgate:latest}
    entrypoint: [sandgate]
    profiles: [example]
    user: "1000"
    environment:
      SANDGATE_CONFIG: /run/sandgate/client.toml
    volumes:
      - client:/run/sandgate:ro
    depends_on:
      controller:
        condition: service_healthy

volumes:
  state:
  client:
