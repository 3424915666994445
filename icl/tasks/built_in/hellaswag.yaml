description: The likeliest ending of a scene (4 choices)
inputs: [activity_label, ctx, endings]
choices: endings
output_as: position
# The hub's rows from wikiHow carry this markup.
replace: {". [title]": ".", " [title]": ".", "[title]": "", "[header]": "", "[step]": "", "[substeps]": ""}
template: "{{ activity_label }}: {{ ctx }}"
data:
  train: hf:Rowan/hellaswag
  test: hf:Rowan/hellaswag:validation
