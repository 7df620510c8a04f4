# The `earmark` command. Build it from the repository's root.
FROM python:3.11.13-bookworm AS compiled
RUN --mount=type=bind,target=/source HATCH_BUILD_HOOKS_ENABLE=1 pip wheel --no-deps --wheel-dir /wheels /source

FROM python:3.11.13-slim-bookworm
RUN --mount=from=compiled,source=/wheels,target=/wheels pip install --no-cache-dir /wheels/*.whl
COPY --chmod=755 compose/traffic.py /usr/local/bin/earmark-traffic

# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --no-create-home earmark && install -d -o earmark -g earmark /var/lib/earmark
USER 10001

CMD ["earmark", "--help"]
