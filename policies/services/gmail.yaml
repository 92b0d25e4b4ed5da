# Gmail over IMAP and SMTP, with OAuth
# Source for IMAP and SMTP: developers.google.com/gmail/imap/imap-smtp
allow:
  - host: "imap.gmail.com"
    ports: [993]
    comment: "Gmail IMAP"
  - host: "smtp.gmail.com"
    ports: [465, 587]
    comment: "Gmail SMTP"
  - host: "oauth2.googleapis.com"
    ports: [443]
    comment: "Gmail OAuth token refresh"
