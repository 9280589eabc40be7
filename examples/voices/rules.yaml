rules:
  - name: heard_the_fact
    description: What the caller heard holds the fact, as the seed's `answer` spells it.
    jq: user_heard(.seed.answer)
