# Any public host, still logged; internal addresses and secrets stay denied. For trying things out.
extends: standard

network:
  default: allow
