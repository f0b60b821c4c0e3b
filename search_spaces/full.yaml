# Every representation, alone and all together, over a wide search.
variants: [base, boew, iegcn, boew+iegcn, bow, tfidf, ibtm, e-emb, gcn, buzz, shop, shop+buzz,
  realtime, affinity, shop+realtime+affinity+buzz, "sasrec:shop+realtime+affinity+buzz",
  "mlp:shop+realtime+affinity+buzz", "lightgbm:shop+realtime+affinity+buzz",
  shop+realtime+affinity+boew+iegcn+bow+tfidf+ibtm+e-emb+gcn+buzz, ensemble]
trials: 96
seeds: 5

backtest: {folds: 4, max_test_days: 56}
vocab: {size: 10000}
train: {epochs: 50}

search:
  graph.phi: [0.0, 1.0, 2.0, 4.0, 6.0]
  graph.window: [8, 24, 72]
  graph.min_count: [1, 2, 5]
  gcn.size: [16, 32, 64]
  gcn.epochs: [3, 10]
  gcn.lr: [0.003, 0.03]
  ibtm.topics: [10, 20, 50, 100]
  ibtm.rejuvenation: [1, 5, 20]
  ibtm.alpha: [0.1, 2.5]
  ibtm.beta: [0.01, 0.1]
  buzz.window: [2, 6, 24]
  buzz.usual: [168, 672]
  lightgbm.loss: [softmax, lambdarank]
  lightgbm.negatives: {low: 8, high: 100, log: true}
  lightgbm.lr: {low: 0.01, high: 0.2, log: true}
  lightgbm.leaves: {low: 4, high: 128, log: true}
  lightgbm.min_leaf_rows: {low: 10, high: 1000, log: true}
  rank.softmax: [true, false]
  rank.average: [1, 100, 1000]
  train.negatives: {low: 1, high: 32, log: true}
  train.lr: {low: 0.0002, high: 0.01, log: true}
  mlp.width: [64, 128, 256]
  mlp.weight_decay: [0.0, 0.1]
  sasrec.history: [10, 50]
  sasrec.head_size: [16, 32]
  sasrec.depth: [1, 2]
  sasrec.id_dropout: [0.2, 0.5, 0.8]
  train.batch: [64, 512]
