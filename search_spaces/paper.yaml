# The nine variants of the paper's Tables 2 and 3. What the paper fixes is fixed here, and what it
# leaves open (φ, depth, the periods, the look-back window, the topics) is searched as in `quick`.
variants: [base, boew, iegcn, boew+iegcn, bow, tfidf, ibtm, e-emb, gcn]
baselines: [random, popular, recent, newest, similar]
trials: 8
pruner: median

backtest: {max_test_days: 14}
vocab: {size: 10000}
graph: {min_count: 1}
bow: {segments: 1}
train: {epochs: 50, lr: 0.001, negatives: 4}
