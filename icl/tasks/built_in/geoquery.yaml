description: Questions on US geography as SQL (test-suite accuracy; local files)
inputs: [question]
output: sql
output_as: sql
instruction: |
  Answer each question with one SQLite query, and nothing else. The tables:
  state(state_name, population, area, country_name, capital, density)
  city(city_name, population, country_name, state_name)
  river(river_name, length, country_name, traverse)
  lake(lake_name, area, country_name, state_name)
  mountain(mountain_name, mountain_altitude, country_name, state_name)
  border_info(state_name, border)
  highlow(state_name, highest_elevation, lowest_point, highest_point, lowest_elevation)
template: "Question: {{ question }}\nSQL:"
max_new_tokens: 384
