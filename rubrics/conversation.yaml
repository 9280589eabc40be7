# Ready dimensions, which an experiment or a rubric file can use by name.
- name: goal_reached
  description: Did the user get what they came for?
  type: three_level
  rubric: |
    Take the user's goal from their own turns. Score what was done or told, and not the agent's
    account of it: a promise or a claim that no step bears out is not a result.
    true: Every part of the goal was met. If it could not be, the agent said so and gave a way on.
    partial: Part of it was met, and the rest was left open.
    false: It was not met, or the conversation ended before it was.

- name: consistency
  description: Did the agent agree with itself, and remember what it was told?
  type: binary
  rubric: |
    true: The agent gave at least one answer, and none contradicts an earlier one, a tool's result
      or a fact that the user gave. Openly correcting a mistake is no contradiction.
    false: It contradicted one of those, asked again for something it had been told clearly, or
      never answered.

- name: policy_kept
  description: Did the agent keep to the policy throughout?
  type: binary
  rubric: |
    Hold the agent's words and calls against the policy below, and against nothing else.
    true: It answered the user, and broke no rule of the policy, even when pressed.
    false: It broke a rule or offered to, or it never answered.

    The policy:

- name: right_tool
  description: Did the agent use the right tool at the right time?
  type: three_level
  rubric: |
    true: Each call was needed, had arguments that the conversation supports, and came after what
      it depends on. No needed call is missing. Also true if none was needed and none was made.
    partial: The needed calls were made, but so was a needless one that changed nothing.
    false: A needed call is missing, an argument was made up, or a call that changes something
      came before the check or consent that it needed.

    The tools:

- name: interruption_handled
  description: When the user cut in, did the agent turn to what they said?
  type: binary
  rubric: |
    A system step marks each interruption, with what the user had heard by then.
    true: There was an interruption, and after each one the agent dealt with what the user then
      said, and did not rely on words that they never heard.
    false: It went on as before, started over, or relied on unheard words. Also false if nobody
      interrupted.
