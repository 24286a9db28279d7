{# Text to values. Each gives null for text that it does not understand, and never a guess. #}

{# Works a value out once, and gives it a name. Written out at each use, the rare cases below would be most of a plan. #}
{% macro let(name, value) %}list_transform([{{ value }}], lambda {{ name }}: {{ caller() }})[1]{% endmacro %}

{# `decimal` is the file's decimal mark. Currency signs, grouping marks and an accountant's (brackets) are understood. #}
{% macro number(text, decimal) %}
{% set bare %}regexp_replace({{ text }}, '[A-Z]{1,2}\$|[\p{Sc}\p{Zs}''’]|^[A-Z]{3}\b|\b[A-Z]{3}$|zł|Kč|kr\.?', '', 'g'){% endset %}
{% set signed %}regexp_replace(replace({{ bare }}, '−', '-'), '^\((.*)\)$|^(.+)-$', '-\1\2'){% endset %}
try_cast(
    case
        when {{ text }} is null then null
        when {{ decimal }} = '.' and regexp_full_match({{ text }}, '-?\d+(\.\d+)?') then {{ text }}
        else {% call let('pointed', 'translate(' ~ signed ~ ', ' ~ decimal ~ " || if(" ~ decimal ~ " = ',', '.', ','), '.,')") %}
            if(
                regexp_full_match(pointed, '[-+]?(\d*|\d{1,3}(,\d{2,3})*,\d{3})(\.\d*)?([eE][-+]?\d+)?'),
                replace(pointed, ',', ''),
                null
            )
        {% endcall %}
    end as decimal(18, 4)
)
{% endmacro %}

{# The currency that the sign or the code in an amount stands for. #}
{% macro currency_in(text) %}
case when unicode({{ text }}) not between 45 and 57 or unicode({{ text }}[-1]) not between 45 and 57 then
    replace(replace(replace(regexp_replace(
        nullif(regexp_extract(upper({{ text }}), '\b[A-Z]{3}\b|[A-Z]{0,2}\p{Sc}|ZŁ|KČ|KR'), ''),
    '^(US)?\$$', 'USD'), '€', 'EUR'), '£', 'GBP'), '¥', 'JPY')
end
{% endmacro %}

{# A spreadsheet saves a long number as 6.10234E+12, and the other digits are lost. #}
{% macro is_rounded(id) %}
(typeof({{ id }}) = 'VARCHAR' and contains({{ id }}::varchar, '+')
    and regexp_full_match({{ id }}::varchar, '\d([.,]\d+)?[eE]\+0?[1-9]\d')
    and length(regexp_extract({{ id }}::varchar, '^[^eE]*')) - 2 < try_cast(right({{ id }}::varchar, 2) as integer))
{% endmacro %}

{# `not_product`, `adjustment` or `discount`, if a line's id or name is in one of those lists. #}
{% macro other_line() %}
coalesce(
    (select kind from other_lines where product = lower(source.product_id::varchar)),
    (select kind from other_lines where product = lower(source.name))
)
{% endmacro %}

{# The shop's wall-clock time: a time with an offset is converted to the connection's zone, and one without is kept. #}
{% macro local_time(text, date_order) %}
{% set zone = '\\s*(Z|UTC|GMT|(UTC|GMT)?\\s*([-+]\\d\\d)(:?(\\d\\d))?( UTC)?)$' %}
{% set offset %}regexp_extract(written, '{{ zone }}', 3) || ':' || coalesce(nullif(regexp_extract(written, '{{ zone }}', 5), ''), '00'){% endset %}
case
    when {{ text }} like '20__-__-__ __:__:__' then try_cast({{ text }} as timestamp)  -- the commonest, and quickly told
    when regexp_full_match({{ text }}, '\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?)?')
        then try_cast({{ text }} as timestamp)
    when regexp_full_match({{ text }}, '\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?(Z| ?[-+]\d\d(:?\d\d)?)')
        then try_cast(replace(replace({{ text }}, ' -', '-'), ' +', '+') as timestamptz)::timestamp
    {% for order, day in {'day_first': '%d/%m/%Y', 'month_first': '%m/%d/%Y'}.items() %}
    when {{ date_order }} = '{{ order }}' and regexp_full_match({{ text }}, '\d\d?[/.]\d\d?[/.]\d{4}( [\d:]+)?')
        then try_strptime(replace({{ text }}, '.', '/'), ['{{ day }} %H:%M', '{{ day }} %H:%M:%S', '{{ day }}'])
    {% endfor %}
    else {% call let('written', text) %} case
        when regexp_full_match(written, '\d{9,10}(\.\d+)?') then to_timestamp(written::double)::timestamp
        when regexp_full_match(written, '\d{12,13}(\.0+)?') then to_timestamp(written::double / 1e3)::timestamp
        when regexp_full_match(written, '\d{15,16}') then to_timestamp(written::double / 1e6)::timestamp
        when regexp_full_match(written, '\d{18,19}') then to_timestamp(written::double / 1e9)::timestamp
        when regexp_matches(written, ':\d\d(\.\d+)?(\s*[AaPp][Mm])?{{ zone }}') then try_cast(
            ({% call let('zoneless', "regexp_replace(written, '" ~ zone ~ "', '')") %}{{ written_time('zoneless', date_order) }}{% endcall %})::varchar
            || replace('@' || {{ offset }}, '@:', '@+00:')[2:] as timestamptz
        )::timestamp
        else {{ written_time('written', date_order) }}
    end {% endcall %}
end
{% endmacro %}

{% macro written_time(text, date_order) %}
{% set separated %}regexp_replace(regexp_replace({{ text }}, '^(?i:mon|tue|wed|thu|fri|sat|sun)\pL*,? ', ''), '^(\w+)[-/., ]+(\w+)[-/., ]+(\d+)[.,]?T?', '\1 \2 \3 '){% endset %}
{% set named = ['%d %b %y', '%d %b %Y', '%d %B %y', '%d %B %Y', '%b %d %y', '%b %d %Y', '%B %d %y', '%B %d %Y'] %}
{% call let('tidy', 'trim(regexp_replace(' ~ separated ~ ", '[\\s\\p{Zs}]+', ' ', 'g'))") %}
case
    when regexp_matches({{ text }}, '^\d{8}(T?\d{6})?$')
        then try_strptime(replace({{ text }}, 'T', ''), ['%Y%m%d', '%Y%m%d%H%M%S'])
    when regexp_matches({{ text }}, '^\d{4}\D') then try_strptime(tidy, {{ formats(['%Y %m %d', '%Y %b %d']) }})
    when not regexp_matches({{ text }}, '^\d\d?[-/.] ?\d\d?[-/.]') then try_strptime(tidy, {{ formats(named) }})
    when {{ date_order }} = 'day_first' then try_strptime(tidy, {{ formats(['%d %m %y', '%d %m %Y']) }})
    when {{ date_order }} = 'month_first' then try_strptime(tidy, {{ formats(['%m %d %y', '%m %d %Y']) }})
end
{% endcall %}
{% endmacro %}

{% macro formats(days) %}
{% set times = [' %H:%M', ' %H:%M:%S', '', ' %H:%M:%S.%f', ' %I:%M %p', ' %I:%M:%S %p', ' %I:%M%p', ' %I:%M:%S%p'] %}
[{% for day in days %}{% for time in times %}'{{ day }}{{ time }}', {% endfor %}{% endfor %}]
{% endmacro %}

{# A number from 0 to 1, with either decimal mark. #}
{% macro probability(text) %}
{% call let('share', 'try_cast(replace(' ~ text ~ ", ',', '.') as float)") %}if(share between 0 and 1, share, null){% endcall %}
{% endmacro %}

{# Our name for the user's, whatever its letter case and separators. Their `own` names come before the `usual` ones. #}
{% macro named(text, usual, own={}) %}
{% set plain = "regexp_replace(lower(%s), '[\\s_.-]', '', 'g')" %}
case {{ plain | format(text) }}
    {% for names in [own, usual] %}
    {% for name, ours in names.items() %}
    when {{ plain | format(name | literal) }} then '{{ ours }}'
    {% endfor %}
    {% endfor %}
end
{% endmacro %}
