"""The numbers by which fitting judges. `benchmarks/policy_sweep.py` halves and doubles each."""

# What an output may lose by default, as a share of its variance or of its decisions.
ALLOWED_LOSS = 0.01
OWN_ERROR_SHARE = 0.05  # of a regressor's own squared error, where there are targets: 2.5% more RMSE
REGRESSOR_LOSS = 4e-4  # where there are none: noise of 2% of a deviation
REGRESSOR_AIM = 2e-5  # and for as long as integers can give it, under half a percent
LEAST_VALUE = 1e-4  # of a deviation: smaller values are taken for zero, however many decades an output spans
MAP_LOSS = 1e-3  # for an output of more than MAP_VALUES, whose errors later steps average or threshold
MAP_VALUES = 256
SCORE_LOSS = 0.02  # of the variance of an autoencoder's score: at most a quarter of a point of AUC
RARE_AIM = 0.002  # on the boundary of a class that the samples show to be rare: a logit's error of 0.18
WORST_CHANNEL = 2.0  # times the allowed loss, for any one channel
WORST_SAMPLE = 32.0  # and for any one sample

# A model below both sizes saves little by fewer bits, so it aims lower, by the square of how far below it is.
SMALL_WEIGHTS = 20_000
SMALL_MACS = 1_000_000

# What an output is taken to be.
TEMPERATURE = 2.0  # few samples lie near a decision boundary; softer probabilities let more speak for it
CONFIDENT_LOGIT = 2.0  # the lead that a classifier usually gives its answer
RARE_CLASS = 0.1  # the share of a two-class model's samples, and less in proportion for more classes
ALARM_GAIN = 8.0  # an output that unusual inputs move this much further than the samples do is a detector's

# Samples.
FEWEST_SAMPLES = 8  # different ones; fewer show neither ranges nor losses
ENOUGH_SAMPLES = 64  # with fewer, a regressor keeps 8 bits, and gets more headroom in proportion
PILE = 50  # an input's extreme that one sample in this many reaches, and three at least, is its bound
COHERENT_WEIGHT = 3.0  # of an error that all a sample's pixels share, as it survives pooling

# Room for values beyond the samples.
INPUT_HEADROOM = 1.125  # the least, for an input with no evident bounds
STRETCH = 2.0  # how much further from their mean the unusual inputs lie
INT8_HEADROOM = 2.0  # the most that int8 gives up to them. A tensor that needs twice that is int16
INT16_HEADROOM = 128.0
LOUDER = 64.0  # times a sample of sound, or up to full scale if that is less
QUIETER = 8.0
CERTAIN_LOGIT = 6.0  # that a detector can always reach

# A scale for each channel.
UNEVEN_PORT = 4.0  # times its smallest channel: a port that spans less would gain under two bits
QUIET_CHANNEL_GAIN = 16.0  # the most that a port's channel is raised past the size that its weights suggest
CHANNEL_HEADROOM = 2.0  # between a raised channel of a hidden tensor and the loudest
LEAST_IMBALANCE = 0.5  # a hidden tensor is left alone unless a channel is this small

# Spending the allowed loss.
ACTIVATION_SHARE = 0.5  # tensors are promoted to int16 until they lose no more than this
WEIGHTS_SHARE = 0.25  # that weights may add, however much the activations lose
DROWNED = 3.0  # past this, the activations' noise hides what the weights lose
TAIL_SHARE = 0.05  # for the probabilities behind a classifier's logits
PORT_SHARE = 0.25  # past this at its best, a model tries a scale for each channel of its ports
RISK_PRICE = 7.0  # over the root of the readings kept back: the share of its cost that no loss is worth
UNIFORM_DOUBT = 1.5  # one width for all gets a real fit if the model puts its loss within this factor
SENSITIVITY_PRIOR = 0.25  # of the median weight's, which every weight is taken to have besides its own

# With no samples.
MADE_UP_MISS = 4.0  # times what is allowed: made-up inputs move the outputs less than real ones do
# A regressor's own error may be tiny, and real inputs may meet twice the noise.
MADE_UP_AIM = 0.25  # of a regressor's aim
MADE_UP_QUIETER = 4.0  # made-up inputs are also tried this many times smaller than the first layers suggest
LARGEST_BIAS = 8.0  # of a layer whose results are about 1. A larger one cancels an offset in its inputs
COLUMN_ERROR = 0.05  # relative, for a layer that meets the raw inputs
