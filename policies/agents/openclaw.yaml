# OpenClaw. The preset `openclaw` grants its own folder, with its settings, skills and instructions.
commands: [openclaw]

keys:
  - { env: ANTHROPIC_API_KEY, provider: anthropic }
  - { env: OPENAI_API_KEY, provider: openai }
  - { env: GEMINI_API_KEY, provider: gemini }
  - { env: OPENROUTER_API_KEY, provider: openrouter }
  - { env: DEEPSEEK_API_KEY, provider: deepseek }
  - { env: GROQ_API_KEY, provider: groq }
  - { env: MISTRAL_API_KEY, provider: mistral }
  - { env: XAI_API_KEY, provider: xai }

telemetry: [telemetry.openclaw.ai]
