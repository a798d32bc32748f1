# One real site: its moderation service, and a client that trains on the moderators' decisions in
# every run. docs/operating/docker.md has the steps.
name: upstander-site

x-party: &party
  pull_policy: never
  working_dir: /srv/site
  user: ${UPSTANDER_UID:-1000}:${UPSTANDER_GID:-1000}
  volumes:
    # A mistyped path is refused. Docker would otherwise make an empty folder there, as root.
    - type: bind
      source: ${UPSTANDER_SITE:?give the absolute path of the site's folder}
      target: /srv/site
      bind: {create_host_path: false}
    - members:/srv/members
  init: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges:true]
  restart: unless-stopped
  logging: {driver: local}

services:
  serve:
    <<: *party
    image: upstander-serve
    build: {context: .., dockerfile: Dockerfile.serve}
    command: upstander serve --model "${UPSTANDER_MODEL:-starter}" --feedback /srv/site --host 0.0.0.0 ${UPSTANDER_SERVE_OPTIONS:-}
    environment: [UPSTANDER_TOKEN, https_proxy, HTTPS_PROXY, no_proxy, NO_PROXY]
    # It speaks plain HTTP, so other machines should come through a TLS proxy on this one.
    ports: ["127.0.0.1:${UPSTANDER_REVIEW_PORT:-8000}:8000"]
    stop_grace_period: 40s

  client:
    <<: *party
    image: upstander-client
    build: {context: .., dockerfile: Dockerfile.client}
    command: upstander client /srv/site --stay ${UPSTANDER_OPTIONS:-}
    environment: [https_proxy, HTTPS_PROXY, no_proxy, NO_PROXY]
    # The image's check asks the server, which is rightly away between runs.
    healthcheck: {disable: true}

volumes:
  members:
