//! Why an HTTP rule can match no call on its action.

use super::base::BaseUrl;
use super::rule::Rule;
use super::{HttpTarget, path};
use crate::rules::Reading;
use crate::rules::dead::nearest;
use crate::rules::overlap::{Piece, overlap, pieces};
use crate::text;

const COMMON: &str = "GET HEAD POST PUT PATCH DELETE OPTIONS";
/// Those of WebDAV and its extensions, and a few that caches and secret stores take.
const RARE: &str = "ACL BAN BASELINE-CONTROL BIND CHECKIN CHECKOUT CONNECT COPY LABEL LINK LIST \
    LOCK MERGE MKACTIVITY MKCALENDAR MKCOL MKREDIRECTREF MKWORKSPACE MOVE NOTIFY ORDERPATCH \
    PROPFIND PROPPATCH PURGE QUERY REBIND REPORT SCAN SEARCH SUBSCRIBE TRACE TRACK UNBIND \
    UNCHECKOUT UNLINK UNLOCK UNSUBSCRIBE UPDATEREDIRECTREF VERSION-CONTROL";

pub(crate) fn unmatched(written: &str, reading: Reading, target: &HttpTarget) -> Option<String> {
    let rule: Rule = written.parse().ok()?;
    let too_narrow = || literal_allow(&rule, target).filter(|_| reading == Reading::Surely);
    wrong_method(&rule)
        .or_else(|| outside(&rule, target))
        .or_else(too_narrow)
        .or_else(|| rule.condition.as_ref()?.unmet())
}

fn wrong_method(rule: &Rule) -> Option<String> {
    let methods = rule.methods.as_ref()?;
    if methods.iter().all(|method| matches!(method.as_str(), "CONNECT" | "TRACE" | "TRACK")) {
        return Some(format!("Sealpoint never sends {}; leave it out", text::listed(methods)));
    }
    let is_known = |name: &str| COMMON.split(' ').chain(RARE.split(' ')).any(|it| it == name);
    let unknown = methods.iter().find(|method| !is_known(method.as_str()))?;
    Some(match nearest(unknown.as_str(), COMMON.split(' ')) {
        Some(meant) => format!("{unknown} is no HTTP method; did you mean {meant}?"),
        None => format!("{unknown} is no HTTP method; list some of {COMMON}, or write * for any"),
    })
}

fn outside(rule: &Rule, target: &HttpTarget) -> Option<String> {
    let host = rule.host.as_ref()?;
    let reaches = |base: &BaseUrl| {
        let is_on = |a: &BaseUrl, b: &BaseUrl| a.origin().is_some_and(|origin| b.is_on(origin));
        let same_host =
            is_on(host, base) || is_on(base, host) || host.origin().or(base.origin()).is_none();
        same_host && paths_overlap(&rule.wide_path, &format!("{}/**", base.path()))
    };
    let bases = text::listed(&target.urls);
    (!target.urls.iter().any(reaches))
        .then(|| format!("its URL is outside the action's base URLs; start it with one of {bases}"))
}

/// An `allow` rule is taken literally, so the spellings that only restricting rules take fail it.
fn literal_allow(rule: &Rule, target: &HttpTarget) -> Option<String> {
    let meant = |path: &str| {
        let host = rule.host.as_ref().map(ToString::to_string).unwrap_or_default();
        let path = if path.is_empty() { "/" } else { path };
        format!("did you mean the path {}?", text::quoted(&format!("{host}{path}")))
    };
    let has_bare_base = target.urls.iter().any(|base| base.path().to_string().is_empty());
    let below = |base: &BaseUrl| {
        let rest = rule.wide_path.strip_prefix(&base.path().to_string())?;
        (rest.is_empty() || rest.starts_with('/')).then(|| {
            format!("an allow rule's path counts from the base URL {base}; {}", meant(rest))
        })
    };
    let repeats_base = target.urls.iter().find_map(below);
    repeats_base.filter(|_| rule.host.is_none() && !has_bare_base).or_else(|| match &rule.path {
        None => Some(format!("rules don't look at a query; {}", meant(&rule.wide_path))),
        Some(path) if *path != rule.wide_path => {
            Some(format!("an allow rule takes * for a parameter; {}", meant(&rule.wide_path)))
        }
        Some(_) => None,
    })
}

/// Whether a call could match both. In doubt, it could.
pub(crate) fn overlaps(allow: &str, confirm: &str, target: &HttpTarget) -> bool {
    let (Ok(allow), Ok(confirm)) = (allow.parse::<Rule>(), confirm.parse::<Rule>()) else {
        return true;
    };
    let methods = (allow.methods.as_ref().zip(confirm.methods.as_ref()))
        .is_none_or(|(allowed, asked)| allowed.iter().any(|method| asked.contains(method)));
    let operations = allow.operation.zip(confirm.operation).is_none_or(|(a, b)| a == b);
    let asked = whole_paths(&confirm, Reading::Possibly, target);
    let meets = |allowed: &String| asked.iter().any(|asked| paths_overlap(allowed, asked));
    methods && operations && whole_paths(&allow, Reading::Surely, target).iter().any(meets)
}

/// The rule's path as it counts from the host, in each way that it is read.
fn whole_paths(rule: &Rule, reading: Reading, target: &HttpTarget) -> Vec<String> {
    let path = &rule.wide_path;
    if rule.host.is_some() {
        return vec![path.clone()];
    }
    let mut paths = Vec::new();
    for base in target.urls.iter().map(|base| base.path().to_string()) {
        paths.push(format!("{base}{path}"));
        if reading == Reading::Possibly && rule.may_repeat_base() {
            let heads = base.match_indices('/').filter_map(|(at, _)| base.get(..at));
            paths.extend(heads.map(|head| format!("{head}{path}")));
        }
    }
    paths
}

fn paths_overlap(one: &str, other: &str) -> bool {
    let others: Vec<_> = path::readings(other).iter().flat_map(|path| patterns(path)).collect();
    let mut ones = path::readings(one).into_iter().flat_map(|path| patterns(&path));
    ones.any(|one| others.iter().any(|other| overlap(&one, other)))
}

/// Patterns that together match at least what the path of a rule does.
fn patterns(path: &str) -> Vec<Vec<Piece>> {
    let pattern = |path: &str| {
        let parts: Vec<Vec<_>> = path.split("**").map(|it| pieces(it, b'/').collect()).collect();
        parts.join(&Piece::Any)
    };
    // An inner `/**` may be no segment at all, and so may a last one.
    let path = path.replace("/**/", "**/");
    let without_last = path.strip_suffix("/**").map(|it| if it.is_empty() { "/" } else { it });
    [path.as_str()].into_iter().chain(without_last).map(pattern).collect()
}
