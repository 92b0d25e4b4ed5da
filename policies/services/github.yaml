# GitHub: git over HTTPS, the API and downloads
# Source, but for raw files: data/reusables/actions/runner-essential-communications.md in github/docs
allow:
  - host: "github.com"
    ports: [443]
    comment: "Git over HTTPS"
  - host: "api.github.com"
    ports: [443]
    comment: "GitHub API"
  - host: "codeload.github.com"
    ports: [443]
    comment: "Source archives"
  - host: "raw.githubusercontent.com"
    ports: [443]
    comment: "Raw files"
  - host: "objects.githubusercontent.com"
    ports: [443]
    comment: "Stored files"
  - host: "release-assets.githubusercontent.com"
    ports: [443]
    comment: "Release downloads"
  - host: "uploads.github.com"
    ports: [443]
    comment: "Release uploads"
  - host: "github-cloud.githubusercontent.com"
    ports: [443]
    comment: "Git LFS downloads"
  - host: "github-cloud.s3.amazonaws.com"
    ports: [443]
    comment: "Git LFS uploads"
  - host: "lfs.github.com"
    ports: [443]
    comment: "Git LFS upload checks"
