# Each target does its own set-up, in .venv.
PYTHON ?= python3.12
BIN := .venv/bin
comma := ,
# With a ROS sourced, use it. The ROS wheels must never sit beside an installed one.
RUN_EXTRAS := learn,sim$(if $(ROS_DISTRO),,$(comma)ros)
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)
INSTALL := $(BIN)/uv pip install --python $(BIN)/python --compile-bytecode -c constraints.txt

.PHONY: install demo test lint egl chromium

install: .venv/run-installed egl

demo: install
	$(BIN)/evorl demo

# The real nodes run in real time, so they have the machine to themselves.
test: .venv/dev-installed egl chromium
	$(BIN)/pytest -n 2 --dist loadfile --ignore tests/end_to_end
	$(BIN)/pytest tests/end_to_end

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The simulator renders through EGL, on the CPU where there is no GPU.
egl:
	@PATH="$$PATH:/sbin" ldconfig -p | grep -qE 'libEGL_(mesa|nvidia)' || \
	  $(AS_ROOT) sh -c \
	  'apt-get update && apt-get install -y libegl1 libegl-mesa0 libgl1-mesa-dri libopengl0'

# The pages are tested in a real browser.
chromium:
	@(command -v chromium || command -v chromium-browser || command -v google-chrome) > /dev/null || $(AS_ROOT) sh -c \
	  'apt-get update && apt-get install -y chromium'

$(BIN)/uv:
	$(PYTHON) -m venv $(if $(ROS_DISTRO),--system-site-packages) .venv
	$(BIN)/pip install --quiet -c constraints.txt uv

.venv/run-installed: setup.py constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[$(RUN_EXTRAS)]'
	touch $@

.venv/dev-installed: setup.py constraints.txt | $(BIN)/uv
	$(INSTALL) -e '.[$(RUN_EXTRAS),lerobot,realsense,dev]'
	touch $@ .venv/run-installed
