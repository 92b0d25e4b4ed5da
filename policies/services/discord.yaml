# Discord bots: the API, the gateway and attachments
# Source, but for regional gateways: the Reference and Gateway pages in discord/discord-api-docs
allow:
  - host: "discord.com"
    ports: [443]
    comment: "Discord API"
  - host: "gateway.discord.gg"
    ports: [443]
    comment: "Discord gateway"
  - host: "gateway-*.discord.gg"
    ports: [443]
    comment: "Regional gateways, for resuming a session"
  - host: "cdn.discordapp.com"
    ports: [443]
    comment: "Attachments"
  - host: "media.discordapp.net"
    ports: [443]
    comment: "Resized images and video"
