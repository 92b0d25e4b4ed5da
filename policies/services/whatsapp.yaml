# WhatsApp, through WhatsApp Web or Meta's Business API
# Source for the API's host: src/utils.ts in WhatsApp/WhatsApp-Nodejs-SDK
allow:
  - host: "graph.facebook.com"
    ports: [443]
    comment: "WhatsApp Business API"
  - host: "lookaside.fbsbx.com"
    ports: [443]
    comment: "WhatsApp media downloads"
  - host: "*.fbcdn.net"
    ports: [443]
    comment: "WhatsApp media delivery"
  - host: "web.whatsapp.com"
    ports: [443]
    comment: "WhatsApp Web, which OpenClaw uses"
  - host: "*.whatsapp.net"
    ports: [443]
    comment: "WhatsApp Web media"
