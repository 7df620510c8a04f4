# The `earmark` command. Build it from the repository's root.
FROM python:3.11.13-slim-bookworm

RUN --mount=type=bind,target=/source pip install --no-cache-dir /source
COPY --chmod=755 compose/traffic.py /usr/local/bin/earmark-traffic

# A new volume takes its owner from the folder that it covers.
RUN useradd --uid 10001 --no-create-home earmark && install -d -o earmark -g earmark /var/lib/earmark
USER 10001

CMD ["earmark", "--help"]
