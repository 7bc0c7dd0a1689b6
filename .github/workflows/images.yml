# Builds the images on each architecture, tries them, and publishes them under one name. See CONTRIBUTING.md.
name: images

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read
  packages: write

concurrency: images

env:
  TARGETS: toolbox desktop gateway
  # With no REGISTRY, Docker's default one.
  REGISTRY: ${{ vars.REGISTRY }}
  NAMESPACE: ${{ vars.REGISTRY_NAMESPACE || github.repository_owner }}
  REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}

jobs:
  build:
    strategy:
      matrix:
        include:
          - { architecture: amd64, runner: ubuntu-24.04 }
          - { architecture: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: make docker-build
      - name: Try them
        run: |
          for target in toolbox desktop; do
            BOX_TARGET=$target make docker-up docker-test docker-down
          done
          docker run --rm deskbox-gateway deskbox --version
      - name: Push this architecture
        env:
          ARCHITECTURE: ${{ matrix.architecture }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin ${REGISTRY:+"$REGISTRY"} <<< "$PASSWORD"
          for target in $TARGETS; do
            name="${REGISTRY:+$REGISTRY/}${NAMESPACE,,}/deskbox-$target:$GITHUB_SHA-$ARCHITECTURE"
            docker tag "deskbox-$target" "$name"
            docker push "$name"
          done

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - name: Join the architectures
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          docker login --username "$REGISTRY_USER" --password-stdin ${REGISTRY:+"$REGISTRY"} <<< "$PASSWORD"
          for target in $TARGETS; do
            name="${REGISTRY:+$REGISTRY/}${NAMESPACE,,}/deskbox-$target"
            tags=(--tag "$name:edge")
            if [ "$GITHUB_REF_TYPE" = tag ]; then
              tags=(--tag "$name:${GITHUB_REF_NAME#v}" --tag "$name:latest")
            fi
            docker buildx imagetools create "${tags[@]}" "$name:$GITHUB_SHA-amd64" "$name:$GITHUB_SHA-arm64"
          done
