# An Android emulator beside Deskbox. See docs/guides/accounts/android.md.
#   docker compose --file compose.yaml --file deploy/android.yaml up --detach
services:
  deskbox:
    # The image that has adb.
    image: deskbox-desktop
    build:
      target: desktop
    environment:
      ADB_HOST: android

  box:
    image: deskbox-desktop

  android:
    image: ${ANDROID_IMAGE:-budtmo/docker-android:emulator_13.0}
    restart: unless-stopped
    environment:
      EMULATOR_DEVICE: ${ANDROID_DEVICE:-Samsung Galaxy S10}
    devices:
      - /dev/kvm
    # No port is published: the emulator's adb asks nobody for a key. Watch it in the dashboard.
    volumes:
      - android:/home/androidusr

volumes:
  android:
