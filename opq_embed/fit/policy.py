"""Every number by which fitting judges. `benchmarks/policy_sweep.py` halves and doubles each."""

# What an output may lose by default, as a share of its variance or of its decisions.
ALLOWED_LOSS = 0.01
OWN_ERROR_SHARE = 0.05  # of a regressor's own squared error, where there are targets: 2.5% more RMSE
REGRESSOR_LOSS = 4e-4  # where there are none: noise of 2% of a deviation
REGRESSOR_AIM = 2e-5  # and for as long as integers can give it, under half a percent
MAP_LOSS = 1e-3  # for an output of more than MAP_VALUES, whose errors later steps average or threshold
MAP_VALUES = 256
WORST_CHANNEL = 2.0  # times the allowed loss, for any one channel
WORST_SAMPLE = 32.0  # and for any one sample

# What an output is taken to be.
TEMPERATURE = 2.0  # few samples lie near a decision boundary; softer probabilities let more speak for it
CONFIDENT_LOGIT = 2.0  # the lead that a classifier usually gives its answer
ALARM_GAIN = 8.0  # an output that unusual inputs move this much further than the samples do is a detector's

# Samples.
FEWEST_SAMPLES = 8  # different ones; fewer show neither ranges nor losses
FEWEST_FOR_TWO_BITS = 32  # kept back. At 2 bits a layer is right only on inputs like its samples

# Room for values beyond the samples.
INPUT_HEADROOM = 1.125  # the least, for an input with no evident bounds
STRETCH = 2.0  # how much further from their mean the unusual inputs lie
INT8_HEADROOM = 2.0  # the most that int8 gives up to them. A tensor that needs twice that is int16
INT16_HEADROOM = 128.0
CERTAIN_LOGIT = 6.0  # that a detector can always reach

# Spending the allowed loss.
ACTIVATION_SHARE = 0.6  # past this, tensors are promoted to int16
PROMOTED_SHARE = 0.4  # until they lose this
WEIGHTS_SHARE = 0.25  # that weights may add, however much the activations lose
PORT_SHARE = 0.25  # past this at its best, a model tries a scale for each channel of its ports
RISK_PRICE = 4.0  # over the root of the samples kept back: the share of flash that losing nothing is worth
SENSITIVITY_PRIOR = 0.25  # of the median weight's, which every weight is taken to have besides its own

# With no samples.
MADE_UP_MISS = 4.0  # times what is allowed: made-up inputs move the outputs less than real ones do
COLUMN_ERROR = 0.05  # relative, for a layer that meets the raw inputs
