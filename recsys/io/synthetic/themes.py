"""The synthetic vocabulary: themes that link goods to events, and generated words."""

from dataclasses import dataclass

import numpy as np

from recsys.arrays import Strings


@dataclass(frozen=True)
class Theme:
    """Space-separated words. Item texts use `goods`, and posts use `events` and `goods`."""

    name: str
    goods: str
    events: str


THEMES = (
    Theme("防災", "電灯 電池 ラジオ 毛布 缶詰 ヘルメット", "台風 地震 停電 避難"),
    Theme("肉料理", "ステーキ 焼肉 和牛 ハンバーグ カルビ ロース", "牧場 給料 スタミナ 炭火"),
    Theme("海鮮", "寿司 刺身 マグロ ウナギ ホタテ イクラ", "豊漁 漁港 築地 土用"),
    Theme("菓子", "ケーキ チョコレート プリン クッキー タルト 羊羹", "誕生 記念 パティシエ 甘党"),
    Theme("酒", "ワイン ビール 焼酎 地酒 ウイスキー カクテル", "乾杯 宴会 解禁 優勝"),
    Theme("喫茶", "コーヒー 紅茶 抹茶 ココア 緑茶 ミルク", "眠気 残業 休憩 徹夜"),
    Theme("温泉", "温泉 旅館 露天 浴衣 足湯 懐石", "連休 紅葉 疲労 秘境"),
    Theme("海外旅行", "航空 ホテル ツアー リゾート クルーズ 免税", "円高 空港 ハワイ 休暇"),
    Theme("化粧", "口紅 乳液 香水 ファンデーション 石鹸 クリーム", "乾燥 女優 素肌 新色"),
    Theme("美容", "エステ ネイル 脱毛 マッサージ 整体 パーマ", "婚礼 デート 腰痛 写真"),
    Theme("冷房", "冷風 エアコン 日傘 団扇 氷枕 すだれ", "猛暑 真夏 気温 熱波"),
    Theme("雨具", "雨傘 長靴 雨靴 除湿 合羽 撥水", "梅雨 豪雨 湿気 前線"),
    Theme("衛生", "マスク 目薬 消毒 加湿 ビタミン ティッシュ", "花粉 風邪 黄砂 流行"),
    Theme("運動", "ヨガ ジム ダンベル シューズ プロテイン 水泳", "マラソン 五輪 体重 選手"),
    Theme("野外", "テント 寝袋 ランタン コンロ リュック 釣竿", "流星 登山 星空 快晴"),
    Theme("音楽", "イヤホン スピーカー ギター ピアノ レコード マイク", "新曲 ライブ 歌手 引退"),
    Theme("映像", "テレビ カメラ レンズ プロジェクター 三脚 録画", "花火 中継 映画 決勝"),
    Theme("学習", "英語 講座 資格 書道 陶芸 教材", "試験 転職 留学 合格"),
    Theme("掃除", "洗剤 モップ 収納 雑巾 ブラシ 消臭", "引越 来客 汚れ 整理"),
    Theme("寝具", "布団 マットレス シーツ パジャマ クッション アロマ", "睡眠 夜更かし 寝坊 悪夢"),
)
PROMOTION_LABELS = ("限定", "人気", "特選", "高級", "定番", "半額", "厳選", "新作")
PREFECTURES = (
    "東京都",
    "神奈川県",
    "大阪府",
    "愛知県",
    "埼玉県",
    "千葉県",
    "兵庫県",
    "北海道",
    "福岡県",
    "京都府",
)

GOODS = np.array([theme.goods.split() for theme in THEMES], object)
EVENTS = np.array([theme.events.split() for theme in THEMES], object)
_SYLLABLES = list("ガギグゲゴザズゼゾダデドバビブベボパピプペポナヌネノマミムメモラリルレロ")


def generate_words(count: int, rng: np.random.Generator) -> Strings:
    """Return distinct five-syllable katakana words, as the long tail of the vocabulary."""
    codes = rng.choice(len(_SYLLABLES) ** 5, count, replace=False)
    digits = np.transpose(np.unravel_index(codes, (len(_SYLLABLES),) * 5))
    return np.array(["".join(_SYLLABLES[digit] for digit in word) for word in digits], object)
