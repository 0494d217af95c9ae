# Carrel behind Traefik. "carrel setup" installs this file as /etc/carrel/compose.yaml,
# with the .env that fills it in. Put changes of your own in compose.override.yaml.
name: carrel

x-hardened: &hardened
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Files on the host belong to these very uids, even if the engine remaps those of sandboxes.
  userns_mode: host
  restart: unless-stopped
  logging:
    driver: json-file
    options: { max-size: 10m, max-file: "5" }

x-carrel: &carrel
  <<: *hardened
  image: ${CARREL_IMAGE:?run carrel setup}
  # Setup makes the image. One of that name in a registry would be a stranger's.
  pull_policy: never
  environment:
    CARREL_CONFIG: ${CARREL_DIR:?run carrel setup}/config.yaml
  labels:
    # It changes with the settings, so that "up" replaces the container.
    carrel.settings: ${CARREL_SETTINGS:?run carrel setup}

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 30s

# A missing source is an error, and never a new folder of root's.
x-writable: &writable
  type: bind
  bind: { create_host_path: false }

x-readable: &readable
  <<: *writable
  read_only: true

# The whole folder, so that a file that was replaced, such as a rotated key, is seen.
x-settings: &settings
  <<: *readable
  source: ${CARREL_DIR}
  target: ${CARREL_DIR}

services:
  # Runs to its end first. If a secret is missing or unfit, nothing else starts.
  check:
    <<: *carrel
    command: [setup, --check, --dir, "${CARREL_DIR}"]
    restart: "no"
    user: "0:0"
    cap_add: [DAC_READ_SEARCH]
    network_mode: none
    volumes: [*settings]
    mem_limit: 128m
    memswap_limit: 128m
    pids_limit: 128
    cpus: 1

  socket-proxy:
    <<: *carrel
    command: [socket-proxy]
    depends_on:
      check: { condition: service_completed_successfully }
    user: "0:0"
    # It gives folders to the server and to sandboxes, and clears away the server's links.
    cap_add: [CHOWN, DAC_OVERRIDE]
    network_mode: none
    volumes:
      - *settings
      - <<: *writable
        source: ${CARREL_DATA:?run carrel setup}
        target: ${CARREL_DATA}
      - <<: *readable
        source: ${CARREL_DOCKER_SOCKET:?run carrel setup}
        target: ${CARREL_DOCKER_SOCKET}
    healthcheck:
      <<: *health
      test: [CMD, carrel, health, --proxy]
    mem_limit: 256m
    memswap_limit: 256m
    pids_limit: 256
    cpus: 1

  server:
    <<: *carrel
    command: [serve]
    depends_on:
      socket-proxy: { condition: service_healthy }
    user: ${CARREL_UID:?run carrel setup}:${CARREL_UID}
    networks:
      default:
        ipv4_address: ${CARREL_ADDRESS:?run carrel setup}
    volumes:
      - *settings
      - <<: *writable
        source: ${CARREL_DATA}/state
        target: ${CARREL_DATA}/state
      - <<: *writable
        source: ${CARREL_DATA}/links
        target: ${CARREL_DATA}/links
      - <<: *readable
        source: ${CARREL_DATA}/run
        target: ${CARREL_DATA}/run
    tmpfs: ["/tmp:size=64m,mode=1777,noexec,nosuid,nodev"]
    healthcheck:
      <<: *health
      test: [CMD, carrel, health]
    mem_limit: 1g
    memswap_limit: 1g
    pids_limit: 1024
    cpus: ${CARREL_CPUS:?run carrel setup}

  traefik:
    <<: *hardened
    image: traefik:v3.7
    entrypoint: [traefik]
    command: ["--configFile=${CARREL_DIR}/traefik/traefik.yml"]
    depends_on:
      server: { condition: service_healthy }
    user: ${TRAEFIK_UID:?run carrel setup}:${TRAEFIK_UID}
    env_file: [acme.env]
    labels:
      carrel.settings: ${TRAEFIK_SETTINGS:?run carrel setup}
    ports: ["80:8080", "443:8443"]
    networks:
      default:
        # The server believes forwarded headers from this address alone.
        ipv4_address: ${TRAEFIK_ADDRESS:?run carrel setup}
    volumes:
      - <<: *readable
        source: ${CARREL_DIR}/traefik
        target: ${CARREL_DIR}/traefik
      - <<: *writable
        source: ${CARREL_DATA}/acme
        target: ${CARREL_DATA}/acme
    healthcheck:
      <<: *health
      test: [CMD, traefik, healthcheck, "--configFile=${CARREL_DIR}/traefik/traefik.yml"]
    mem_limit: 512m
    memswap_limit: 512m
    pids_limit: 512
    cpus: ${CARREL_CPUS}

networks:
  default:
    ipam:
      config:
        - subnet: ${CARREL_SUBNET:?run carrel setup}
          # Any other container gets an address from here, and so never Traefik's.
          ip_range: ${CARREL_SPARE_ADDRESSES:?run carrel setup}
