# Adds OpenMessage, for native Google Messages, to compose.yaml. docs/guides/accounts/openmessage.md has the steps.
services:
  openmessage:
    image: ${OPENMESSAGE_IMAGE:?Name an OpenMessage image in .env. See docs/guides/accounts/openmessage.md}
    restart: unless-stopped
    environment:
      OPENMESSAGES_DATA_DIR: /data
      OPENMESSAGES_HOST: 0.0.0.0
      OPENMESSAGES_PORT: "7007"
    ports:
      # Whatever reaches this port gets round Deskbox's rules. 7007 is left to --legacy-ports, which does not.
      - 127.0.0.1:${OPENMESSAGE_PORT:-7008}:7007
    volumes:
      - openmessage:/data

volumes:
  openmessage:
