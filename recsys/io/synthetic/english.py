"""The English vocabulary. Each list parallels the Japanese one in `themes.py`."""

from recsys.io.synthetic.themes import Theme

THEMES = (
    Theme(
        "emergency",
        "flashlight battery radio blanket rations helmet",
        "hurricane earthquake blackout evacuation",
    ),
    Theme("meat", "steak brisket sausage burger ribs sirloin", "ranch payday cookout charcoal"),
    Theme("seafood", "sushi lobster tuna salmon scallop oyster", "trawler harbor fisherman tide"),
    Theme(
        "desserts",
        "cake chocolate pudding cookie tart fudge",
        "birthday anniversary baker valentine",
    ),
    Theme("alcohol", "wine beer vodka cider whiskey cocktail", "cheers party harvest championship"),
    Theme("cafe", "coffee tea matcha cocoa espresso milk", "drowsy overtime commute deadline"),
    Theme("spa", "spa inn sauna bathrobe jacuzzi lodge", "weekend foliage fatigue getaway"),
    Theme("travel", "flight hotel tour resort cruise luggage", "passport airport hawaii vacation"),
    Theme(
        "cosmetics",
        "lipstick lotion perfume mascara soap cream",
        "dryness actress complexion runway",
    ),
    Theme(
        "salon",
        "facial manicure waxing massage chiropractor perm",
        "wedding prom backache portrait",
    ),
    Theme(
        "cooling",
        "fan cooler parasol sunscreen popsicle awning",
        "scorcher midsummer temperature heatwave",
    ),
    Theme(
        "rainwear",
        "umbrella boots galoshes dehumidifier raincoat poncho",
        "monsoon downpour humidity forecast",
    ),
    Theme(
        "hygiene", "mask eyedrops sanitizer humidifier vitamin tissue", "pollen flu smog outbreak"
    ),
    Theme(
        "fitness", "yoga gym dumbbell sneakers protein swimsuit", "marathon olympics diet athlete"
    ),
    Theme(
        "camping", "tent hammock lantern stove backpack canoe", "meteor hiking stargazing sunshine"
    ),
    Theme(
        "music", "earphones speaker guitar piano vinyl microphone", "album concert singer farewell"
    ),
    Theme(
        "video",
        "television camera lens projector tripod camcorder",
        "fireworks broadcast movie playoffs",
    ),
    Theme(
        "learning",
        "spanish course certificate calligraphy pottery textbook",
        "exam career scholarship graduation",
    ),
    Theme(
        "cleaning",
        "detergent mop organizer sponge brush deodorizer",
        "relocation guests stain clutter",
    ),
    Theme(
        "bedding",
        "duvet mattress sheets pajamas pillow lavender",
        "sleep insomnia snoring nightmare",
    ),
)
PROMOTION_LABELS = (
    "Limited",
    "Popular",
    "Premium",
    "Luxury",
    "Classic",
    "Clearance",
    "Curated",
    "New",
)
STATES = (
    "California",
    "Texas",
    "Florida",
    "New York",
    "Pennsylvania",
    "Illinois",
    "Ohio",
    "Georgia",
    "North Carolina",
    "Michigan",
)
SYLLABLES = tuple(consonant + vowel for consonant in "bdgklmnprstv" for vowel in "aio")
