//! Decides which requests come from the console's own page.
//!
//! Any web site and any local user can reach a port on loopback. `Host` stops a site whose name
//! resolves to loopback, `Origin` stops every other site, and the token stops other users. The token
//! is never a cookie, which the browser would send to every port of this host.

use http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, HOST, ORIGIN},
};

pub type Refusal = (StatusCode, &'static str);

pub struct Guard {
    port: u16,
    token: String,
}

impl Guard {
    pub fn new(port: u16) -> Self {
        Self { port, token: hex::encode(rand::random::<[u8; 32]>()) }
    }

    /// A browser sends no fragment to a server, and none in a `Referer`.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/#token={}", self.port, self.token)
    }

    /// For the page's own files, which hold no data.
    pub fn check_address(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        if !matches!(name, "127.0.0.1" | "localhost") || port != self.port.to_string() {
            let problem = "wrong Host: use the address that `sandgate ui` printed, and its port";
            return Err((StatusCode::FORBIDDEN, problem));
        }
        match headers.get(ORIGIN) {
            Some(origin) if *origin != format!("http://{host}") => Err(WRONG_ORIGIN),
            _ => Ok(()),
        }
    }

    /// For the API. A browser sends `Origin` with every POST.
    pub fn check_call(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        self.check_address(headers)?;
        if !headers.contains_key(ORIGIN) {
            return Err(WRONG_ORIGIN);
        }
        let token = (headers.get(AUTHORIZATION))
            .and_then(|value| value.as_bytes().strip_prefix(b"Bearer "))
            .unwrap_or_default();
        if !equal_in_constant_time(token, self.token.as_bytes()) {
            let problem = "wrong token: open the address that `sandgate ui` printed";
            return Err((StatusCode::UNAUTHORIZED, problem));
        }
        Ok(())
    }
}

const WRONG_ORIGIN: Refusal =
    (StatusCode::FORBIDDEN, "wrong Origin: only the console's own page may call it");

fn equal_in_constant_time(a: &[u8], b: &[u8]) -> bool {
    let difference = a.iter().zip(b).fold(0, |all, (a, b)| std::hint::black_box(all | (a ^ b)));
    a.len() == b.len() && difference == 0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded::config())]

        #[test]
        fn prop_only_this_port_on_loopback_is_a_host(
            host in r"(x\.)?(localhost|127\.0\.0\.1)(\.x|@x|0)?(:(0|\+)?(8000|80|8001))?(:8000)?",
        ) {
            let headers = HeaderMap::from_iter([(HOST, host.parse().unwrap())]);
            let is_own = host == "localhost:8000" || host == "127.0.0.1:8000";
            prop_assert_eq!(Guard::new(8000).check_address(&headers).is_ok(), is_own);
        }
    }
}
