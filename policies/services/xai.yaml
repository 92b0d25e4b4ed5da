# xAI's Grok API
# Source: src/xai_sdk/client.py in xai-org/xai-sdk-python
allow:
  - host: "api.x.ai"
    ports: [443]
    comment: "xAI API"
