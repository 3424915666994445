description: The state of a booking dialogue, turn by turn (joint goal accuracy; local files)
inputs: [previous_state, system_utterance, user_utterance]
output: state
state: previous_state
unit: dialogue_id
order: turn_id
instruction: >-
  After each turn, give the slots that change as one JSON object, such as {"hotel-area": "north"}.
  Write null for a slot that is dropped, and {} if nothing changes.
template: "State: {{ previous_state }}\nSystem: {{ system_utterance }}\nUser: {{ user_utterance }}\nChange:"
shorten: system_utterance
max_new_tokens: 96
