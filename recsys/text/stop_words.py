"""English function words, by word class."""

_WORD_CLASSES = (
    "a an the this that these those each every either neither some any no all both few more most "
    "much many other another such own same",
    "i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his "
    "himself she her hers herself it its itself they them their theirs themselves",
    "what which who whom whose when where why how",
    "am is are was were be been being have has had having do does did doing",
    "can cannot could may might must shall should will would",
    "about above across after against along among around at before behind below between by down "
    "during for from in into of off on onto out over through to toward under until up upon with "
    "within without",
    "and but or nor so yet if because as while though although than then whether",
    "not only just very too also here there now again ever even still",
    "i'm i've i'd i'll you're you've you'd you'll he'd he'll she'd she'll it'll we're we've we'd "
    "we'll they're they've they'd they'll",
    "isn't aren't wasn't weren't hasn't haven't hadn't don't doesn't didn't can't couldn't won't "
    "wouldn't shouldn't mustn't",
    "rt via",
)

ENGLISH_STOP_WORDS = frozenset(word for words in _WORD_CLASSES for word in words.split())
