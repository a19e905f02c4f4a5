"""Currency codes, their minor units, and the currency that a symbol implies. This imports no third-party library."""

import re

USD = "USD"
MAX_QUOTE_RATIO = 3.0  # between a quote and a recent close in the same unit

# The ISO 4217 codes of national currencies, with a few withdrawn ones that older files have.
_ISO_CODE_TABLE = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF CHF CLP
    CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF
    IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK
    MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR
    SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VES
    VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG
"""
_ISO_CODES = frozenset(_ISO_CODE_TABLE.split())
# Maps Yahoo's code of a minor unit to the major currency, and to the value of the minor unit in it.
_MINOR_UNITS = {"GBp": ("GBP", 0.01), "ZAc": ("ZAR", 0.01), "ILA": ("ILS", 0.01)}
# Other names, in upper case. The offshore yuan, CNH, trades within about 1% of CNY.
_CURRENCY_BY_ALIAS = {
    "GBX": "GBp", "PENCE": "GBp", "ZAC": "ZAc", "ZAX": "ZAc", "ILA": "ILA", "ILX": "ILA", "CNH": "CNY", "RMB": "CNY",
}  # fmt: skip

# Maps the unit in which an exchange quotes most shares to its symbol suffixes, which are Yahoo's or other vendors'.
_SUFFIXES_BY_CURRENCY = {
    "USD": "US", "CAD": "TO V TRT CN NE", "BRL": "SA", "MXN": "MX", "ARS": "BA", "CLP": "SN", "COP": "CL",
    "EUR": "DE XETRA DEX F DU HM SG MU BE HA PA AS BR LS IR MC MI VI HE AT TL RG VS",
    "GBp": "L UK LSE LON", "CHF": "SW", "SEK": "ST", "NOK": "OL", "DKK": "CO", "ISK": "IC", "PLN": "WA", "HUF": "BD",
    "CZK": "PR", "RON": "RO", "TRY": "IS", "ILA": "TA", "ZAc": "JO", "SAR": "SR", "JPY": "T JP TYO", "HKD": "HK",
    "CNY": "SS SZ SH SHG SHE XSHG XSHE", "KRW": "KS KQ", "TWD": "TW TWO", "SGD": "SI", "INR": "BO NS BSE NSE",
    "IDR": "JK", "MYR": "KL", "THB": "BK", "PHP": "PS", "AUD": "AX AU", "NZD": "NZ",
}  # fmt: skip
_INDEX_SYMBOLS_BY_CURRENCY = {
    "USD": "^GSPC ^SPX ^IXIC ^NDX ^DJI ^DJT ^DJU ^RUT ^RUI ^RUA ^NYA ^OEX ^MID ^SOX ^VIX", "CAD": "^GSPTSE",
    "BRL": "^BVSP", "GBP": "^FTSE", "EUR": "^GDAXI ^STOXX50E ^FCHI ^AEX ^IBEX", "CHF": "^SSMI", "JPY": "^N225",
    "HKD": "^HSI", "KRW": "^KS11", "TWD": "^TWII", "SGD": "^STI", "INR": "^BSESN ^NSEI", "AUD": "^AXJO ^AORD",
}  # fmt: skip
_CURRENCY_BY_SUFFIX, _CURRENCY_BY_INDEX_SYMBOL = (
    {name: currency for currency, names in table.items() for name in names.split()}
    for table in (_SUFFIXES_BY_CURRENCY, _INDEX_SYMBOLS_BY_CURRENCY)
)


def normalize_currency(text: str) -> str | None:
    """Return the upper-case ISO 4217 code in `text`, "GBp", "ZAc" or "ILA" for a minor unit, or None for neither.

    Case matters only in "GBp", which is pence. "GBP" and "gbp" are pounds.
    """
    if (code := text.strip()) in _MINOR_UNITS:
        return code
    return code.upper() if code.upper() in _ISO_CODES else _CURRENCY_BY_ALIAS.get(code.upper())


def get_major_currency(currency: str) -> tuple[str, float]:
    """Return the major currency of the normalized `currency`, and the value of one unit of `currency` in it."""
    return _MINOR_UNITS.get(currency, (currency, 1.0))


def infer_price_unit(quote_currency: str, quote_price: float, price: float) -> str:
    """Return the unit of `price`, given that about the same value is quoted as `quote_price` in `quote_currency`.

    It is `quote_currency`, unless the two prices differ by the factor between that currency's major and minor unit.
    """
    major_currency, quote_scale = get_major_currency(quote_currency)
    for unit in (major_currency, *_MINOR_UNITS):
        unit_currency, scale = get_major_currency(unit)
        value_ratio = price * scale / (quote_price * quote_scale)
        if unit_currency == major_currency and 1 / MAX_QUOTE_RATIO < value_ratio < MAX_QUOTE_RATIO:
            return unit
    return quote_currency


def infer_currency_from_symbol(ticker: str) -> str | None:
    """Return the unit in which Yahoo usually quotes `ticker`, or None if the symbol's form does not imply one.

    This is a convention with exceptions: London also lists funds in USD and GBP. Prefer a currency that data states.
    """
    ticker = ticker.upper()
    if pair := re.fullmatch(r"(?:[A-Z]{3})?([A-Z]{3})=X|\w+-([A-Z]{3})", ticker):
        return normalize_currency(pair[1] or pair[2])
    if re.fullmatch(r"S[HZ]\.?\d{6}", ticker):  # several Chinese vendors put the exchange first
        return "CNY"
    if "." in ticker:
        return _CURRENCY_BY_SUFFIX.get(ticker.rpartition(".")[2])
    return _CURRENCY_BY_INDEX_SYMBOL.get(ticker)
