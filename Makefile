BIN := .venv/bin
DESKTOP := desktop
SYSTEM := scripts/install-system
# Someone without sudo can still use Docker. A server that does need the profile refuses to start, and says so.
APPARMOR := scripts/install-apparmor || echo 'The AppArmor profile could not be installed.' >&2
COMPOSE ?= $(shell docker compose version >/dev/null 2>&1 && echo docker compose || echo docker-compose)
GMESSAGES = $(if $(IMAGE_IS_NAMED),,$(error $(NAME_AN_IMAGE)))$(COMPOSE) --file compose.yaml --file deploy/openmessage.yaml
IMAGE_IS_NAMED = $(OPENMESSAGE_IMAGE)$(shell grep -sE '^(export )? *OPENMESSAGE_IMAGE *= *[^ ]' .env)
NAME_AN_IMAGE := No OpenMessage image is named. Put OPENMESSAGE_IMAGE=NAME in .env, as docs/guides/accounts/openmessage.md shows. \
	Without one, `make login` sets up Google Messages on the web
TARGETS ?= toolbox
# The folders of tests/. The quick tiers need neither root nor more than a few small programs.
QUICK_TIERS := unit api
SLOW_TIERS := system desktop accounts beds
TIERS := $(QUICK_TIERS)
SLOW = $(filter $(SLOW_TIERS),$(TIERS))
# As Deskbox reads it: a ~ that the shell left alone counts too.
STATE = $(patsubst ~/%,$(HOME)/%,$(or $(DESKBOX_HOME),~/.deskbox))
# These targets are about this machine's server, whichever one the command line has been pointed at.
LOCAL := env -u DESKBOX_URL -u DESKBOX_TOKEN $(BIN)/deskbox
IS_RUNNING := $(LOCAL) ls >/dev/null 2>&1

.PHONY: help setup install uninstall start stop restart status logs clean
.PHONY: test test-all test-tiers test-kubernetes lint bench soak format reference constraints check-wheels
.PHONY: login whatsapp-up whatsapp-down whatsapp-qr whatsapp-logs gmessages-up gmessages-down gmessages-logs
.PHONY: messaging-up messaging-down
.PHONY: docker-build docker-up docker-down docker-restart docker-logs docker-shell docker-test

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/  make \1\t\2/p' Makefile | expand -t 24

setup: ## Install what is missing. DESKTOP= leaves out the browser and the desktop.
	@$(SYSTEM) run $(DESKTOP)
	@$(APPARMOR)
	@scripts/install-python
	@$(BIN)/python hatch_build.py
	@$(if $(DESKTOP),scripts/install-browser $(BIN)/python)

install: ## Put `deskbox` on the PATH. DESKTOP= leaves out the desktop's programs, and EXTRAS names the extras.
	@$(SYSTEM) run $(DESKTOP)
	@$(APPARMOR)
	@scripts/install
	@$(if $(DESKTOP),scripts/install-browser "$$(dirname "$$(readlink ~/.local/bin/deskbox)")/python")

uninstall: ## Take `deskbox` off the PATH, and remove its AppArmor profile and Chromium. Boxes and tokens stay.
	@scripts/install --uninstall
	@scripts/install-apparmor --uninstall
	@scripts/install-browser --uninstall

start: setup ## Install what is missing and run the server. Flags go in ARGS="...".
	@$(BIN)/deskbox serve $(ARGS)

stop: ## End the server. Boxes keep their files.
	@scripts/install-python
	@if $(IS_RUNNING); then $(LOCAL) shutdown; else echo "no server is running"; fi

restart: stop ## End the server and run it again, here.
	@$(MAKE) --no-print-directory start

status: ## List the server's boxes. Fails if it is not running.
	@scripts/install-python
	@$(LOCAL) ls

logs: ## Follow the server's log.
	@tail -n 100 -F "$(STATE)/logs/server.log"

clean: ## Delete .venv and the caches. Boxes, tokens and Docker's volumes stay.
	@if $(IS_RUNNING); then echo 'A server is running, and may need .venv. Run `make stop` first.' >&2; exit 1; fi
	rm -rf .venv .cache .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache dist
	@find bench soak src tests -name __pycache__ -prune -exec rm -rf {} +
	@echo 'Boxes and tokens are still in $(STATE). `deskbox rm` deletes a box.'

login: ## Sign in to Outlook, WhatsApp and Google Messages, in the accounts box.
	@$(LOCAL) login --accounts $(ARGS)

whatsapp-up: ## Connect native WhatsApp.
	@$(LOCAL) whatsapp up

whatsapp-down: ## Disconnect it. The pairing and the history are kept.
	@$(LOCAL) whatsapp down

whatsapp-qr: ## Link a phone. ARGS=--again drops the present pairing.
	@$(LOCAL) whatsapp pair $(ARGS)

whatsapp-logs: ## Follow its log.
	@tail -n 100 -F "$(STATE)/logs/whatsapp.log"

gmessages-up: ## Start the OpenMessage image that .env names.
	$(GMESSAGES) up --detach --wait openmessage

gmessages-down: ## Remove its container. The pairing is kept.
	$(GMESSAGES) rm --stop --force openmessage

gmessages-logs: ## Follow its log.
	$(GMESSAGES) logs --follow --tail 100 openmessage

messaging-up: whatsapp-up gmessages-up ## Both of them.

messaging-down: whatsapp-down gmessages-down ## Neither.

docker-build: ## Build deskbox-toolbox, or TARGETS="toolbox desktop gateway". Flags go in ARGS="...".
	for target in $(TARGETS); do docker build --target $$target --tag deskbox-$$target $(ARGS) . || exit; done

docker-up: ## Start compose.yaml's containers, and wait until they are healthy.
	$(COMPOSE) up --detach --wait

docker-down: ## Remove the containers. Their volumes stay.
	$(COMPOSE) down

docker-restart: ## Make the containers again, with the present .env and image.
	$(COMPOSE) up --detach --wait --force-recreate

docker-logs: ## Follow the containers' logs.
	$(COMPOSE) logs --follow --tail 100

docker-shell: ## Open a shell in the agents' container.
	$(COMPOSE) exec $$([ -t 0 ] || echo -T) box bash -l

docker-test: ## Run each of the image's programs through the container's server.
	@$(COMPOSE) exec -T deskbox deskbox exec default "$$(cat deploy/check-programs)"

test: ## Lint, and run the quick tests: unit and api. Flags for pytest go in ARGS="...".
	@scripts/install-python dev
	@$(MAKE) --no-print-directory --keep-going --jobs 2 lint test-tiers TIERS="$(TIERS)"

test-all: ## Lint, and run every test. Most test beds need root.
	@$(MAKE) --no-print-directory test TIERS="$(QUICK_TIERS) $(SLOW_TIERS)"

# There are more workers than a small machine has cores, because many tests wait. A path in ARGS replaces the tiers.
test-tiers: ## Run the tests of TIERS="unit api system desktop accounts beds", or some of them, without lint.
	@scripts/install-python dev
	@$(SYSTEM) run test $(if $(SLOW),desktop beds) $(if $(filter beds,$(TIERS)),everyday kubernetes)
	@$(APPARMOR)
	$(BIN)/pytest -n $(if $(SLOW),4,3) --dist loadgroup --no-loadscope-reorder -o testpaths="$(TIERS:%=tests/%)" $(ARGS)

test-kubernetes: ## Run only the tests on a real Kubernetes node. Needs root.
	@scripts/install-python dev
	@$(SYSTEM) run kubernetes
	$(BIN)/pytest -o testpaths=tests/beds -m kubernetes $(ARGS)

lint: ## Run ruff, mypy and import-linter.
	@scripts/install-python dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: ## Measure the figures in docs/reference/performance.md. Needs root, for Docker and Kubernetes.
	@$(SYSTEM) run desktop bench kubernetes
	@scripts/install-python dev
	$(BIN)/python -m bench $(ARGS)

soak: ## Fuzz, and kill things at random under load. Needs root. Flags go in ARGS="...".
	@$(SYSTEM) run desktop test beds
	@scripts/install-python dev
	$(BIN)/python -m soak $(ARGS)

format: ## Format the code.
	@scripts/install-python dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

reference: ## Write the generated pages, the generated part of the SDK and the list of promises again.
	@scripts/install-python dev
	$(BIN)/python scripts/generate_sdk.py
	$(BIN)/python -m tests.support.reference
	$(BIN)/python -m tests.support.surface

constraints: ## Pin the versions that are installed now, and check their wheels.
	$(BIN)/python scripts/constraints.py write
	@$(MAKE) --no-print-directory check-wheels

check-wheels: ## Check that every pin has a wheel for Linux and macOS, on each architecture and Python.
	@scripts/install-python dev
	$(BIN)/python scripts/constraints.py check
