# One computer for agents, in the container `box`, and the server in a container that their commands cannot reach.
# deploy/traefik/compose.yaml gives each box a container instead. Settings go in .env: see .env.example.
name: deskbox

services:
  deskbox:
    image: deskbox-${BOX_TARGET:-toolbox}
    build:
      context: .
      target: ${BOX_TARGET:-toolbox}
    pull_policy: never
    restart: unless-stopped
    # Whatever `docker compose run` starts here stays root, so it reads no profile of the agents'.
    entrypoint: [tini, -s, --]
    command: [deskbox, serve]
    env_file:
      - path: .env
        required: false
    environment:
      DESKBOX_HOST_SPAWNER: /run/deskbox-spawner/spawner.sock
    ports:
      - ${BOX_PUBLISH:-127.0.0.1:8080}:8080
    volumes:
      - state:/var/lib/deskbox
      - spawner:/run/deskbox-spawner
      - home:/home/butterbox
      - ${BOX_WORKSPACE:-workspace}:/workspace
    # Chromium's tabs crash with Docker's 64 MB. The browser of the box `accounts` runs here.
    shm_size: 1gb
    # Commands get 5 s to save their work, which leaves little of Docker's 10.
    stop_grace_period: 30s
    depends_on:
      # So that the server stops first when `box` is made again.
      box: {condition: service_started, restart: true}

  box:
    image: deskbox-${BOX_TARGET:-toolbox}
    pull_policy: never
    restart: unless-stopped
    user: butterbox
    command: [/usr/local/lib/deskbox/spawner]
    healthcheck:
      test: [CMD, test, -S, /run/deskbox-spawner/spawner.sock]
    volumes:
      - spawner:/run/deskbox-spawner
      - home:/home/butterbox
      - ${BOX_WORKSPACE:-workspace}:/workspace
    # On the server's network, root here could intercept the owner's requests, and reach a phone or OpenMessage.
    networks: [box]
    shm_size: 1gb

networks:
  box:

volumes:
  state:
  spawner:
  home:
  workspace:
