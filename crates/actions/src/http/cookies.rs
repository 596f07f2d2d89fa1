//! Cookies stay here, since one can be a credential that would outlive the lock.
//!
//! The agent is shown each with a placeholder for its value, so a tool that keeps cookies works as
//! usual. One that keeps none has them sent back for it.

use std::collections::VecDeque;
use std::sync::Mutex;

use cookie_store::{CookieStore, RawCookie};
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Request};
use sealpoint_core::http::base::Origin;
use sealpoint_core::id::random;
use sealpoint_core::limits::{COOKIE_BYTES, COOKIE_VALUES, COOKIES};
use sealpoint_core::redact::{Redactor, Role, has_random_run, role};
use sealpoint_core::sync::hold;
use url::Url;
use zeroize::Zeroizing;

const PLACEHOLDER: &str = "sealpointcookie";
/// A client must copy these into its forms and headers, and alone they sign nobody in.
const CSRF_NAMES: [&str; 2] = ["csrf", "xsrf"];
/// As in `session_id`, which is otherwise named like the id of a record.
const SESSION_NAMES: [&str; 2] = ["sess", "sid"];
/// How many random characters in a row mark a cookie as a login. A preference is not redacted.
const RANDOM_IN_LOGIN: usize = 8;

#[derive(Default)]
pub struct Jar(Mutex<Cookies>);

#[derive(Default)]
struct Cookies {
    store: CookieStore,
    /// Oldest first.
    withheld: VecDeque<Withheld>,
}

struct Withheld {
    name: String,
    value: Zeroizing<String>,
    placeholder: String,
    is_login: bool,
}

/// Where a request goes, as far as cookies care.
pub struct Address<'a>(pub &'a Origin, pub http::Uri);

impl Address<'_> {
    fn url(&self) -> Option<Url> {
        Url::parse(&format!("{}{}", self.0, self.1.path())).ok()
    }
}

impl Jar {
    /// Adds the cookies for the address `to`. A cookie that the agent sets itself wins over a kept
    /// one. One that the action sets doesn't, since the server has replaced it.
    pub fn send(&self, head: &mut Request<()>, to: &Address<'_>, action_sets_cookies: bool) {
        let (cookies, headers) = (hold(&self.0), head.headers_mut());
        if cookies.store.iter_any().next().is_none() && !headers.contains_key(COOKIE) {
            return;
        }
        let Some(url) = to.url() else { return };
        let mut kept = cookies.store.matches(&url);
        kept.sort_by_key(|cookie| std::cmp::Reverse(cookie.path.len()));
        let is_kept = |name: &str| kept.iter().any(|cookie| cookie.name() == name);
        let real = |shown: &[u8]| {
            let withheld = cookies.withheld.iter().find(|it| it.placeholder.as_bytes() == shown);
            withheld.filter(|it| is_kept(&it.name)).map(|it| it.value.as_bytes())
        };

        let given = headers.remove(COOKIE);
        let mut pairs = Vec::new();
        let mut names = Vec::new();
        for pair in given.iter().flat_map(|given| given.as_bytes().split(|byte| *byte == b';')) {
            let pair = pair.trim_ascii();
            let mut halves = pair.splitn(2, |byte| *byte == b'=');
            let (name, value) =
                (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
            if let Some(value) = real(value) {
                pairs.push([name, b"=", value].concat());
            } else if value.starts_with(PLACEHOLDER.as_bytes())
                || action_sets_cookies && str::from_utf8(name).is_ok_and(is_kept)
            {
                continue;
            } else {
                pairs.push(pair.to_vec());
            }
            names.push(name);
        }
        let further = kept.iter().filter(|cookie| !names.contains(&cookie.name().as_bytes()));
        pairs.extend(further.map(|cookie| format!("{}={}", cookie.name(), cookie.value()).into()));

        // Some servers want a cookie's value repeated in a header of their own.
        for value in headers.values_mut() {
            if let Some(real) =
                real(value.as_bytes()).and_then(|it| HeaderValue::from_bytes(it).ok())
            {
                *value = real;
            }
        }
        // A header whose cookies are all as they were keeps its own spacing.
        let is_same = |given: &&HeaderValue| {
            let written = given.as_bytes().split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
            written.eq(pairs.iter().map(Vec::as_slice))
        };
        let joined = HeaderValue::from_bytes(&pairs.join(b"; ".as_slice())).ok();
        let sent = given.as_ref().filter(is_same).cloned().or(joined);
        headers.extend(sent.filter(|_| !pairs.is_empty()).map(|sent| (COOKIE, sent)));
    }

    /// Keeps the cookies that `headers` set, and leaves placeholders there. Has `redactor` also find
    /// those that look like a login.
    pub fn keep(&self, headers: &mut HeaderMap, to: &Address<'_>, redactor: Redactor) -> Redactor {
        let mut cookies = hold(&self.0);
        headers.remove("set-cookie2");
        let set: Vec<_> = headers.get_all(SET_COOKIE).iter().cloned().collect();
        headers.remove(SET_COOKIE);
        for header in set.iter().filter(|header| header.len() <= COOKIE_BYTES) {
            if let Some(shown) = to.url().and_then(|url| cookies.keep(header, &url)) {
                headers.append(SET_COOKIE, shown);
            }
        }
        let logins = cookies.withheld.iter().filter(|cookie| cookie.is_login);
        redactor.and(logins.map(|cookie| cookie.value.as_bytes()))
    }
}

impl Cookies {
    /// Gives the header as the agent may see it.
    fn keep(&mut self, header: &HeaderValue, url: &Url) -> Option<HeaderValue> {
        let text = str::from_utf8(header.as_bytes()).ok()?;
        let cookie = RawCookie::parse(text).ok()?;
        self.evict_if_full();
        // One that a browser would turn down is not kept, and is still withheld.
        let _ = self.store.insert_raw(&cookie, url);

        let (name, value) = cookie.name_value();
        let is_named =
            |words: &[&str]| words.iter().any(|it| name.to_ascii_lowercase().contains(it));
        if value.is_empty() || is_named(&CSRF_NAMES) {
            return Some(header.clone());
        }
        let known = self.withheld.iter().position(|it| it.name == name && *it.value == value);
        let withheld = known.and_then(|at| self.withheld.remove(at)).unwrap_or_else(|| Withheld {
            name: name.to_owned(),
            value: Zeroizing::new(value.to_owned()),
            placeholder: format!("{PLACEHOLDER}{:016x}", u64::from_be_bytes(random())),
            is_login: match role(name) {
                Role::Credential => true,
                Role::Setting if !is_named(&SESSION_NAMES) => false,
                _ => has_random_run(value, RANDOM_IN_LOGIN),
            },
        });
        let attributes = text.find(';').and_then(|at| text.get(at..)).unwrap_or_default();
        let shown = format!("{name}={}{attributes}", withheld.placeholder);
        self.withheld.push_back(withheld);
        self.forget_replaced();
        HeaderValue::try_from(shown).ok()
    }

    /// Drops the oldest value that is no longer sent, once there are too many of those.
    fn forget_replaced(&mut self) {
        let live: Vec<_> = self.store.iter_unexpired().map(|it| it.name_value()).collect();
        let is_replaced = |it: &Withheld| !live.contains(&(&it.name, &it.value));
        if self.withheld.len() > live.len() + COOKIE_VALUES
            && let Some(oldest) = self.withheld.iter().position(is_replaced)
        {
            self.withheld.remove(oldest);
        }
    }

    /// Drops an expired cookie if there is one, or else one that doesn't look like a login.
    fn evict_if_full(&mut self) {
        if self.store.iter_any().count() < COOKIES {
            return;
        }
        let least = self.store.iter_any().min_by_key(|it| (!it.is_expired(), it.http_only()));
        let key = least
            .map(|it| (String::from(&it.domain), String::from(&it.path), it.name().to_owned()));
        if let Some((domain, path, name)) = key {
            self.store.remove(&domain, &path, &name);
        }
    }
}
