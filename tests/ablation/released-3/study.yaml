variants: {base: {model: model.yaml}, no-se: {model: model.yaml, attention: {down: null}}}
