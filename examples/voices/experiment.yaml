# Run it with: python examples/run.py voices
name: voices
hypothesis: On a noisy line, callers catch more of the agent's words in John's voice.
control: ljspeech
seeds: ../support-bot/seeds.csv
repeats: 1  # more would each have other noise
defaults:
  agent: chat
  api: openai  # run.py starts the server, and sets OPENAI_BASE_URL
  model: HuggingFaceTB/SmolLM2-360M-Instruct
  settings: {temperature: 0, max_tokens: 24}  # so that both voices say the same words
  random_token: false
  system_prompt: |
    You are the support assistant of Fernway, an outdoor shop. Answer in one short sentence, using only these facts.
    Returns are accepted for 45 days. A return label costs $3. Returns go to our warehouse in Leeds. Refunds take 6 days.
    Standard shipping costs $7 and takes 4 days. Express shipping costs $18. Shipping is free on orders over $80.
    Our carrier is Swiftpost. The only other country we ship to is Ireland.
    Tents have a 5 year warranty. Boots have a 2 year warranty. A zip repair costs $25.
    Our phone number is 555-0142, from 8 am. We are closed on Sunday. Our email is help@fernway.example.
    An order can be cancelled within 90 minutes. Gift wrapping costs $9. Gift cards expire after 36 months.
    Students get 15% off. The code for a first order is TRAIL10. The members club costs $20.
    Passwords are reset on the Account Help page.
  augment:
    reply:
      command: [python3, ../speech/hear.py]
      env: {SNR_DB: 5, RECOGNISER: openai/whisper-tiny}
      metrics:
        word_error_rate:
          better: lower
          description: Words substituted, dropped or added by the recogniser, per word said.
variants:
  ljspeech: {augment: {reply: {env: {VOICE: en_US-ljspeech-medium}}}}
  john: {augment: {reply: {env: {VOICE: en_US-john-medium}}}}
rules: rules.yaml
analysis:
  primary: word_error_rate
prices:
  HuggingFaceTB/SmolLM2-360M-Instruct: {input: 0, output: 0}
limits: {concurrency: 1}
sandbox: local  # this agent has no tools, so there is nothing to isolate
