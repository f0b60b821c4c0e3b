"""Rules for columns that have no role but change what a row means, such as an order's status.

A rule matches a column by name and classifies its values. Rows that are clearly not purchases are
dropped. Ambiguous values raise an error with the dataset.yaml line for each interpretation.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from recsys.errors import DataError
from recsys.io.tables import cells

MAX_LISTED_VALUES = 12

# Value patterns match whole values, after `_normalize_values`.
_ANY = ".+"
_TRUE = r"true|t|yes|y|1(\.0+)?|はい|あり|有|済み?"
_FALSE = r"false|f|no|n|0(\.0+)?|none|いいえ|なし|無|未"
_TIME = r".*(\d{8}|\d[/.:年]\d\d?[/.:月]\d|\d:\d\d|\d[a-z]{3,9}\d\d|[a-z]{3}\d+,\d{4}).*|\d{6,7}"
_MAYBE_TIME = r"(.*\d){4}.*"
_CANCELLED = (
    r"(wc|order|payment|fully|auto)?(cancell?(ed)?|cancellation|void(ed)?|refund(ed)?|return(ed)?"
    r"|chargeback|chargedback|reversed|failed|declined|denied|rejected|deleted|trash)"
    r"(by[a-z]+)?|(ご?注文|受注|決済)?(キャンセル|取り?消し?|返品|返金|無効|失敗)(済み?|完了|確定)?"
    r"|storniert|annulée?|cancelad[oa]"
)
_MAYBE_CANCELLED = (
    r".*(cancel|void|refund|return|fail|declin|reject|fraud|abandon|disput|expired|unpaid|draft"
    r"|キャンセル|取消|取り消|返品|返金|失敗|エラー).*|test|cart|quote"
)
_PURCHASED = (
    r"partial.*|not?(cancel|refund|return)[a-z]*|一部.*|(wc|order|payment)?(paid|complete|success"
    r"|succeeded|shipped|deliver|fulfilled|unfulfilled|unshipped|processing|pending|confirmed"
    r"|approved|authori[sz]ed|captured|settled|dispatched|invoiced|onhold)(d|ed|ful)?"
    r"|ok|new|open|closed|sent|done|placed|(発送|出荷|配送|配達|入金|支払い?|決済|対応)"
    r"(済み?|完了|待ち|中|準備中)|完了|新規受付|処理中"
)
_PURCHASE_EVENT = (
    r"(item|product|ecommerce)?(purchased?|transaction|buy|bought|order(ed)?|sale)"
    r"(completed?|placed)?|(completed?|placed?)(order|purchase)|購入|注文"
)
_OTHER_EVENT = (
    r"(page|product|item|detail)?(view|click|impression|visit)(s|ed)?(item|product|page)?(list)?"
    r"|pv|detail|(add(ed)?|remove(d)?)?(to|from)?(cart|basket|wishlist)(add)?|product(added|removed)"
    r"|(begin|start)?checkout(started)?|fav(ou?rite)?|like|search|sessionstart"
    r"|閲覧|クリック|カート.*|お気に入り.*|検索"
)
_INACTIVE = (
    r"inactive|disabled|deleted|discontinued|archived?|draft|unpublished|unlisted|hidden|private"
    r"|trash|retired|removed|unavailable|非公開|非表示|下書き|廃番|廃盤|廃止|削除(済み?)?|無効"
    r"|販売(終了|停止|中止)"
)

# Name patterns match whole names, after `_normalize_name`.
_FLAG = r"(flag|flg|フラグ|区分)?"
_AT = r"(at|on|date|time|datetime|timestamp|日|日時|時刻|年月日)"
_STATUS = r"(status|state|ステータス|状態|状況)(id|code|name|コード)?"
_ORDER = r"(order|payment|financial|transaction|purchase|invoice|line|注文|受注|決済|支払い?|対応)"
_CANCEL = (
    r"(is|was|has)?(order)?(cancell?(ed|ation)?|void(ed)?|refund(ed)?|deleted?|del"
    r"|キャンセル|取り?消し?|返金|返品|削除)(済み?)?"
)
_SALE = r"(sales?|onsale|selling|available|availability|valid|listing|offer|deal|販売|掲載|公開)"

_NOT_PURCHASES = "may mark rows that are not purchases"
_NOT_ON_SALE = "may mark items that are not on sale (available_until ends an item's sale)"


@dataclass(frozen=True)
class ColumnRule:
    """How to classify the values of a column whose name matches `name_pattern`.

    Attributes:
        name_pattern: Column names that the rule applies to.
        problem: Predicate for the error message, after the column's name.
        dropped: Values whose rows are dropped.
        ambiguous: Values that raise an error, unless they are `accepted`.
        accepted: Values whose rows are kept.
        rejects_codes: Whether several values, of which none is recognized, raise an error.
        suggests_only: Whether the error suggests `only` with the `accepted` values.
        role: The role that the column may have. The rule applies while that role has no column.
    """

    name_pattern: str
    problem: str = _NOT_PURCHASES
    dropped: str | None = None
    ambiguous: str | None = None
    accepted: str | None = None
    rejects_codes: bool = False
    suggests_only: bool = False
    role: str | None = None


_make_status_rule = partial(
    ColumnRule, dropped=_CANCELLED, ambiguous=_MAYBE_CANCELLED, accepted=_PURCHASED
)
_make_event_rule = partial(
    ColumnRule,
    dropped=_CANCELLED,
    ambiguous=_OTHER_EVENT,
    accepted=_PURCHASE_EVENT,
    suggests_only=True,
)

# By table. The first rule that matches a name applies.
_RULES = {
    "interactions": (
        ColumnRule(
            rf"{_CANCEL}({_FLAG}|{_AT})|(is|was)?returned{_FLAG}|(is)?return{_FLAG}",
            dropped=rf"{_TRUE}|{_CANCELLED}|{_TIME}",
            ambiguous=_ANY,
            accepted=_FALSE,
        ),
        # A rental or a trip also has a return date.
        ColumnRule(
            rf"return(ed)?({_AT}|{_STATUS})|{_CANCEL}({_STATUS}|reason|理由)|(is)?test(order)?",
            ambiguous=_ANY,
            accepted=rf"{_FALSE}|not?(cancel|refund|return)[a-z]*",
        ),
        ColumnRule(r"(is)?(paid|purchased?|bought|completed?)", ambiguous=_FALSE),
        _make_status_rule(r"state|状態", rejects_codes=False),  # also part of an address
        _make_status_rule(rf"{_ORDER}?{_STATUS}", rejects_codes=True),
        _make_status_rule(
            rf"(lineitem|item)?(fulfill?ment|shipping|shipment|delivery|item|配送|発送|出荷){_STATUS}",
            rejects_codes=False,
        ),
        # The status of something else, such as a subscription or an email.
        ColumnRule(r".*(status|ステータス)", ambiguous=_CANCELLED),
        _make_event_rule(
            r"(event|action|behaviou?r|interaction)(type|name)?|(イベント|行動|アクション)(種別|名)?",
            rejects_codes=True,
        ),
        _make_event_rule(
            r"(transaction|order|activity)?type|activity|(取引|伝票)?(種別|区分)",
            rejects_codes=False,
        ),
    ),
    # An item that is inactive today may have been on sale earlier, so none is dropped by default.
    "items": (
        ColumnRule(
            rf"{_SALE}?(starts?|begins?|開始){_AT}?|{_SALE}(from|since|{_AT})(date)?"
            r"|fromdate|datefrom|launch(ed)?(at|date)",
            ambiguous=_MAYBE_TIME,
            role="available_from",
        ),
        ColumnRule(
            rf"{_SALE}?(ends?|終了){_AT}|(sales?|listing|offer|deal|availability)?ends?"
            rf"|{_SALE}(to|until|till|through)(date)?|todate|dateto|expir(es|y|ation){_AT}?"
            r"|(販売|掲載|公開)終了",
            ambiguous=_MAYBE_TIME,
            role="available_until",
        ),
        ColumnRule(
            r"(is)?(deleted?|del|discontinued|archived|disabled|hidden|inactive|retired|削除|廃番"
            rf"|廃盤|非公開|販売(終了|停止))(済み?)?({_FLAG}|{_AT})",
            _NOT_ON_SALE,
            ambiguous=_ANY,
            accepted=_FALSE,
        ),
        ColumnRule(
            rf"(is)?(active|enabled|published|visible|available|listed|forsale|公開|有効|表示){_FLAG}",
            _NOT_ON_SALE,
            ambiguous=rf"{_FALSE}|{_INACTIVE}",
        ),
        ColumnRule(
            rf"(item|product|listing|publish|post|sales?|商品|公開|販売)?{_STATUS}|visibility",
            _NOT_ON_SALE,
            ambiguous=rf"{_INACTIVE}|false",
        ),
    ),
}


@lru_cache(maxsize=4096)
def find_rule(table_name: str, column_name: str) -> ColumnRule | None:
    """Return the rule for a column of the table `table_name`, if there is one."""
    name = _normalize_name(column_name)
    rules = _RULES.get(table_name, ())
    return next((rule for rule in rules if re.fullmatch(rule.name_pattern, name)), None)


def match_dropped_rows(rule: ColumnRule, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return whether each row's value matches `rule.dropped`."""
    values = pc.unique(column)
    return pc.is_in(
        column, values.filter(_match_pattern(_normalize_for_matching(values), rule.dropped))
    )


def validate_columns(
    table_name: str,
    columns: Mapping[str, pa.ChunkedArray],
    format_config_hint: Callable[[str], str],
) -> None:
    """Check that no column has a value that is ambiguous under its rule.

    Args:
        table_name: The table that the columns belong to.
        columns: String columns by name, restricted to the rows that are kept.
        format_config_hint: Formats `key: value` pairs as a dataset.yaml line for this table.

    Raises:
        DataError: With the dataset.yaml line for each interpretation.
    """
    column_by_role: dict[str, str] = {}
    for name, column in columns.items():
        rule = find_rule(table_name, name)
        if rule is None:
            continue
        values = pc.unique(column.fill_null(""))
        normalized = _normalize_for_matching(values)
        is_accepted = _match_pattern(normalized, rule.accepted)
        is_ambiguous = pc.and_not(_match_pattern(normalized, rule.ambiguous), is_accepted)
        if not is_ambiguous.true_count:
            codes = values.filter(pc.is_valid(normalized))
            if rule.rejects_codes and len(codes) > 1 and not is_accepted.true_count:
                selection = _format_filter("only", name, codes[:1].to_pylist())
                raise _make_filter_error(rule, name, codes, selection, format_config_hint)
        elif rule.role:
            column_by_role.setdefault(rule.role, name)
        else:
            if rule.suggests_only and is_accepted.true_count:
                selection = _format_filter("only", name, values.filter(is_accepted).to_pylist())
            elif is_ambiguous.true_count > MAX_LISTED_VALUES or rule.ambiguous == _ANY:
                kept_values = values.filter(pc.invert(is_ambiguous)).to_pylist()
                selection = _format_filter("only", name, kept_values or [""])
            else:
                selection = _format_filter("without", name, values.filter(is_ambiguous).to_pylist())
            ambiguous_values = values.filter(is_ambiguous)
            raise _make_filter_error(rule, name, ambiguous_values, selection, format_config_hint)
    if column_by_role:
        raise _make_role_error(column_by_role, format_config_hint)


def _make_filter_error(
    rule: ColumnRule,
    name: str,
    values: pa.Array,
    selection: str,
    format_config_hint: Callable[[str], str],
) -> DataError:
    examples = ", ".join(repr(value[:40]) for value in values[:MAX_LISTED_VALUES].to_pylist())
    return DataError(
        f"column {name!r} has {examples}, which {rule.problem}. Select the valid rows, as "
        f"in {format_config_hint(selection)}, or keep all of them with "
        f"{format_config_hint(_format_filter('without', name, []))}"
    )


def _make_role_error(
    column_by_role: Mapping[str, str], format_config_hint: Callable[[str], str]
) -> DataError:
    names = " and ".join(map(repr, column_by_role.values()))
    mapped = ", ".join(f"{role}: {_quote_scalar(name)}" for role, name in column_by_role.items())
    ignored = ", ".join(f"{role}: []" for role in column_by_role)
    return DataError(
        f"{names} may be the sale window, which is read from {' and '.join(column_by_role)}. If "
        f"so, use those field names or set {format_config_hint(mapped)}; otherwise set "
        f"{format_config_hint(ignored)}"
    )


def _format_filter(key: str, name: str, values: Iterable[str]) -> str:
    scalars = [_quote_scalar(value) for value in values]
    listed = scalars[0] if len(scalars) == 1 else f"[{', '.join(scalars)}]"
    return f"{key}: {{{_quote_scalar(name)}: {listed}}}"


def _quote_scalar(text: str) -> str:
    """Return `text` as a scalar for a YAML flow collection."""
    return text if re.fullmatch(r"\w([\w .-]*\w)?", text) else json.dumps(text, ensure_ascii=False)


def _normalize_name(name: str) -> str:
    """Remove case, separators and a prefix such as `order.` in a flattened record."""
    return re.sub(r"^(order|product|item)s?\.|\(.*\)$|\W", "", cells.to_match_key(name))


def _normalize_for_matching(values: pa.Array) -> pa.Array:
    """Remove case, width and separators. A blank or missing value becomes null."""
    present = pc.if_else(pc.equal(values, "0"), values, cells.nullify_zero_times(values))
    text = pc.utf8_lower(pc.utf8_normalize(present, "NFKC"))
    return pc.replace_substring_regex(text, r"[\s_-]", "")


def _match_pattern(values: pa.Array, pattern: str | None) -> pa.Array:
    if pattern is None:
        return pa.repeat(False, len(values))
    return pc.match_substring_regex(values, f"^(?:{pattern})$").fill_null(False)
