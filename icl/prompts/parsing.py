from icl.prompts.render import parse_reply as parse_reply  # shim
