# Three images: toolbox, desktop and gateway. docs/reference/container-images.md describes them.
# Docker's classic builder makes every stage above the target, so the smaller images come first.

# Not Ubuntu, whose Chromium is a snap, which does not run in a container.
ARG BASE=debian:bookworm-slim
# Any image that has /bin/micromamba.
ARG MICROMAMBA=mambaorg/micromamba:latest


FROM ${BASE} AS python
COPY deploy/image/apt-install /usr/local/sbin/
RUN apt-install ca-certificates libmagic1 python3 tini


# An environment of its own, so that what an agent installs with pip cannot break the server.
FROM python AS server
RUN apt-install python3-venv && python3 -m venv /opt/deskbox
COPY pyproject.toml hatch_build.py constraints.txt README.md LICENSE /source/
COPY src /source/src
RUN PIP_CERT=/etc/ssl/certs/ca-certificates.crt NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt \
    /opt/deskbox/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[browser,desktop,kubernetes,whatsapp]' \
    # An install goes on without what it could not fetch for the dashboard. An image should not.
    && ls /opt/deskbox/lib/python3*/site-packages/deskbox/api/dashboard/assets/vendor/novnc/SOURCE


FROM python AS gateway
COPY --from=server /opt/deskbox /opt/deskbox
# On Kubernetes it also brings each pod its guest kit, which is quicker to copy than to make.
RUN ln -s /opt/deskbox/bin/deskbox /usr/local/bin/ && /opt/deskbox/bin/python -m deskbox.runtimes.kit /opt/deskbox-kit
# It stays root: whoever holds the engine's socket is root anyway, and the socket's group differs between machines.
# The Helm chart runs it as another user.
ENV DESKBOX_RUNTIME=docker DESKBOX_HOME=/var/lib/deskbox MCP_ADDR=:8080 LANG=C.UTF-8
EXPOSE 8080
HEALTHCHECK --interval=5s --timeout=10s --start-period=60s CMD ["deskbox", "ls"]
ENTRYPOINT ["tini", "-s", "--"]
CMD ["deskbox", "serve"]


FROM ${MICROMAMBA} AS micromamba


FROM python AS tools
RUN apt-install build-essential curl git jq less openssh-client procps ripgrep sudo tzdata unzip vim wget xz-utils zip
COPY --from=micromamba /bin/micromamba /usr/local/bin/
COPY deploy/image/conda-install /usr/local/sbin/
# Debian's Python, Node and Go are older than these, and it lacks some of the clients.
RUN conda-install python=3.12 pip nodejs=22 go-nocgo=1.26 awscli gh glab google-cloud-sdk kubernetes-client rclone \
        -- python python3 python3.12 pip pip3 node npm npx go gofmt aws gh glab gcloud gsutil bq kubectl rclone \
    # conda-forge's Go expects conda-forge's C compiler.
    && printf '\nCGO_ENABLED=1\nCC=gcc\nCXX=g++\n' >> "$(/opt/tools/bin/go env GOROOT)/go.env"
RUN useradd --uid 10001 --user-group --create-home --shell /bin/bash butterbox \
    && echo 'butterbox ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/butterbox \
    && chmod 440 /etc/sudoers.d/butterbox \
    && install -d -o butterbox -g butterbox /workspace /run/deskbox-spawner \
    # Debian's login shells would throw the PATH below away.
    && sed -i -E 's/^( *)PATH="(.*)"$/\1PATH="${PATH:-\2}"/' /etc/profile


# What is in none of Debian, PyPI and conda-forge, or downloads itself from elsewhere. The tests leave these out.
FROM tools AS extras
ARG EXTRAS="logcli gog td gws"
COPY deploy/image/install-extras /usr/local/sbin/
RUN install-extras ${EXTRAS}


# These images are also boxes for other servers, so ENV has none of Deskbox's settings. deploy/image/deskbox has them.
# There is no USER: the server, its health check and `docker exec` are root, and commands run as BOX_USER. So ENV must
# name nothing that this user can write. profile.sh adds the folders in the home.
FROM tools AS computer
ENV BOX_USER=butterbox \
    LANG=C.UTF-8 \
    NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt \
    PIP_BREAK_SYSTEM_PACKAGES=1 \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/extras/bin:/opt/tools/bin
COPY deploy/image/profile.sh /etc/profile.d/toolbox.sh
WORKDIR /workspace
EXPOSE 8080
# By the server's Unix socket, so it holds whatever the address, prefix and TLS settings are.
HEALTHCHECK --interval=5s --timeout=10s --start-period=60s CMD ["deskbox", "ls"]
ENTRYPOINT ["tini", "-s", "--", "/usr/local/lib/deskbox/entrypoint"]
CMD ["deskbox", "serve"]


FROM computer AS toolbox
COPY --from=extras /opt/extras /opt/extras
COPY --from=server /opt/deskbox /opt/deskbox
COPY deploy/image/start /usr/local/lib/deskbox
COPY deploy/image/deskbox /usr/local/bin/


# Not from toolbox, or each change to Deskbox would install the desktop again.
FROM computer AS desktop
RUN apt-install adb chromium dbus-x11 fonts-dejavu-core fonts-liberation fonts-noto-cjk fonts-noto-color-emoji \
        tigervnc-standalone-server tigervnc-tools wmctrl x11-utils x11-xserver-utils xclip xdotool xfce4 xfce4-terminal \
    && { chromium --version || { echo "This base has no Chromium that runs in a container. Use Debian." >&2; exit 1; }; }
RUN conda-install code-server -- code-server
COPY --from=extras /opt/extras /opt/extras
COPY --from=server /opt/deskbox /opt/deskbox
COPY deploy/image/start /usr/local/lib/deskbox
COPY deploy/image/deskbox /usr/local/bin/
