# Small but real. Every other space starts from this one.
variants: [base, boew+iegcn, "mlp:shop+realtime+affinity", "mlp:shop+realtime+affinity+buzz",
  "lightgbm:shop+realtime+affinity", "lightgbm:shop+realtime+affinity+buzz", ensemble]
baselines: [random, popular, recent, recent-realtime, newest, similar, repeat, itemknn]
trials: 8
pruner: halving
seeds: 3

backtest: {max_test_days: 28}
vocab: {size: 2000}
train: {epochs: 5}

# A list is a set of choices. A range includes both ends. A variant searches the keys that it reads.
search:
  graph.phi: [0.0, 2.0, 4.0]
  gcn.depth: [1, 2, 3]
  boew.fp: {low: 2, high: 24, log: true}
  boew.bp: {low: 6, high: 168, log: true}
  buzz.window: [3, 6, 12]
  bow.segments: [1, 3, 9]
  tfidf.window: [48, 168, 720]
  ibtm.topics: [10, 20, 50]
  ibtm.half_life: [24.0, 168.0, 8760.0]
  lightgbm.lr: {low: 0.03, high: 0.2, log: true}
  lightgbm.leaves: {low: 8, high: 64, log: true}
  lightgbm.l2: {low: 1, high: 300, log: true}
  lightgbm.feature_fraction: {low: 0.25, high: 0.8}
  train.negatives: {low: 1, high: 8}
  train.lr: {low: 0.0005, high: 0.01, log: true}
  realtime.history: [3, 10, 50]
  recent.half_life: {low: 3, high: 720, log: true}
  recent-realtime.half_life: {low: 0.1, high: 720, log: true}
  repeat.half_life: {low: 24, high: 8760, log: true}
  repeat.sales_half_life: {low: 0.1, high: 720, log: true}
  itemknn.alpha: {low: 0.0, high: 0.75}
  itemknn.sales_half_life: {low: 0.1, high: 720, log: true}
