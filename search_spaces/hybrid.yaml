# The hybrid follow recommender, for the files of KDD Cup 2012 track 1. Other spaces for such data
# start from this one. A name with a minus lacks that part.
variants: [hybrid, hybrid+learned, learned, hybrid-classes, hybrid-taxonomy, hybrid-popularity,
  hybrid-potential, hybrid-fondness, hybrid-similarity]
baselines: [random, followers, accept-rate]
trials: 40
seeds: 3

search:
  classes.support: {low: 0.0005, high: 0.01, log: true}
  classes.confidence: {low: 0.1, high: 0.9}
  users.min_action: {low: 1, high: 1000, log: true}
  users.min_activeness: {low: 10, high: 1000, log: true}
  category.depth: [1, 2, 3, 4]
  hot.overall: {low: 0.0, high: 1.0}
  hot.scale: {low: 1.0, high: 1000.0, log: true}
  omega.at: {low: 0.0, high: 1.0}
  omega.retweet: {low: 0.0, high: 1.0}
  omega.comment: {low: 0.0, high: 1.0}
  fond.sharpness: {low: 1.0, high: 1000.0, log: true}
  alpha.active: {low: 0.0, high: 1.0}
  alpha.inactive: {low: 0.0, high: 1.0}
  lift.smoothing: {low: 1.0, high: 50.0, log: true}
  lift.own: {low: 0.3, high: 10.0, log: true}
  lift.bands: {low: 2, high: 8}
  learn.penalty: {low: 0.1, high: 100.0, log: true}
  rate.smoothing: {low: 1.0, high: 10000.0, log: true}
