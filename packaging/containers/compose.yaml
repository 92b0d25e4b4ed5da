# Needs the `openshell` runtime of daemon.json. Without it, Docker refuses to start the service.
services:
  agent:
    image: my-agent
    runtime: openshell
    cap_drop: [NET_RAW]
    restart: unless-stopped
    ports: ["127.0.0.1:8000:8000"]
