//! Which servers are reached without the environment's proxy. The rules are Go's, and so kubectl's.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// A server, as an entry of `NO_PROXY` may name it.
struct Target {
    /// In lower case, and with no brackets.
    host: String,
    address: Option<IpAddr>,
    port: u16,
}

/// Whether the server is this machine, or `list` names it. An entry that makes no sense names nothing.
pub fn exempts(list: &str, server: &Uri) -> bool {
    let target = Target::of(server);
    let is_this_machine = target.host == "localhost" || target.address.is_some_and(|address| address.is_loopback());
    is_this_machine || list.to_lowercase().split(',').any(|entry| target.is_named_by(entry.trim()))
}

impl Target {
    fn of(server: &Uri) -> Self {
        let host = without_brackets(server.host().unwrap_or_default()).to_lowercase();
        let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
        Self { address: host.parse().ok(), host, port: server.port_u16().unwrap_or(usual_port) }
    }

    fn is_named_by(&self, entry: &str) -> bool {
        if entry == "*" {
            return true;
        }
        if let Ok(network) = entry.parse::<IpNet>() {
            return self.address.is_some_and(|address| network.contains(&address));
        }
        // The colons of a bare IPv6 address do not begin a port.
        let is_address = entry.parse::<IpAddr>().is_ok();
        match entry.rsplit_once(':') {
            Some((host, port)) if !is_address => port.parse() == Ok(self.port) && self.has_host(without_brackets(host)),
            _ => self.has_host(entry),
        }
    }

    fn has_host(&self, pattern: &str) -> bool {
        if let Some(address) = self.address {
            return pattern.parse() == Ok(address);
        }
        match pattern.strip_prefix("*.").or(pattern.strip_prefix('.')) {
            Some(domain) => self.is_below(domain),
            None => self.host == pattern || self.is_below(pattern),
        }
    }

    fn is_below(&self, domain: &str) -> bool {
        !domain.is_empty() && self.host.ends_with(&format!(".{domain}"))
    }
}

fn without_brackets(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}

#[cfg(test)]
mod tests {
    use super::exempts;

    #[track_caller]
    fn assert_lists(server: &str, exempting: &[&str], others: &[&str]) {
        let server = server.parse().unwrap();
        for list in exempting {
            assert!(exempts(list, &server), "{list:?}");
        }
        for list in others {
            assert!(!exempts(list, &server), "{list:?}");
        }
    }

    #[test]
    fn a_name_is_matched_by_itself_and_by_its_domains() {
        let exempting = ["api.k8s.example", "k8s.example", ".example", "*.k8s.example", "example:443", "a,*"];
        let others = ["", ",", "8s.example", ".api.k8s.example", "k8s.example:6443", "api", "0.0.0.0/0"];
        assert_lists("https://api.k8s.example", &exempting, &others);
    }

    #[test]
    fn an_address_is_matched_by_itself_and_by_its_networks() {
        let exempting = ["192.0.2.7", "192.0.2.7:6443", "192.0.2.0/24", "192.0.2.1/24"];
        assert_lists("https://192.0.2.7:6443", &exempting, &["192.0.2.70", "192.0.2.7:443", "2.7", "192.0.3.0/24"]);
        let exempting = ["2001:db8::7", "2001:DB8:0::7", "[2001:db8::7]:6443", "2001:db8::/32"];
        assert_lists("https://[2001:db8::7]:6443", &exempting, &["2001:db8::8", "[2001:db8::7]:443"]);
    }

    #[test]
    fn case_spaces_and_entries_that_make_no_sense_change_nothing() {
        assert_lists("https://API.example", &[" , <local>, 10.*,:80,, Api.Example\r,"], &[" , <local>, 10.*,:443,"]);
    }

    #[test]
    fn this_machine_needs_no_entry() {
        for server in ["https://localhost:6443", "http://127.0.0.2:8001", "https://[::1]"] {
            assert_lists(server, &[""], &[]);
        }
    }
}
