use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;

use stockade_outbound::{InvalidProxy, Proxies};

fn route(variables: &[(&str, &str)], url: &str) -> Result<Option<String>, InvalidProxy> {
    let proxies = Proxies::from_vars(variables.iter().copied());
    let proxy = proxies.route(&url.parse().unwrap())?;
    Ok(proxy.map(|it| it.authority()))
}

#[test]
fn a_request_goes_where_curl_sends_it_with_the_same_login() {
    let (seen, requests) = mpsc::channel();
    let [one, two, direct] = [(); 3].map(|()| {
        let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), seen.clone());
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let is_connect = stream.fill_buf().unwrap().starts_with(b"CONNECT");
                let lines = (&mut stream).lines().take(if is_connect { 99 } else { 0 });
                let mut lines = lines.map(Result::unwrap).take_while(|it| !it.is_empty());
                let login =
                    lines.find_map(|it| Some(it.strip_prefix("Proxy-Authorization: ")?.to_owned()));
                let _ = seen.send((address.to_string(), login));
            }
        });
        address
    });
    let url = format!("https://llm.corp.test:{}/", direct.port());
    for case in [
        "",
        "https_proxy=http://ONE;HTTPS_PROXY=http://TWO",
        "https_proxy=;HTTPS_PROXY=http://TWO",
        "all_proxy=http://ONE;HTTPS_PROXY=http://TWO",
        "all_proxy=http://ONE;ALL_PROXY=http://TWO",
        "Https_Proxy=http://ONE",
        "http_proxy=http://ONE",
        "HTTPS_PROXY=ONE",
        "HTTPS_PROXY=ONE/",
        "HTTPS_PROXY=HTTP://ONE/path",
        "HTTPS_PROXY=me:secret@ONE",
        "HTTPS_PROXY=http://me@ONE",
        "HTTPS_PROXY=http://me%40corp:p%2F%3A+%C3%A9@ONE",
        r"HTTPS_PROXY=http://CORP\me:p^|{:%@ONE",
        "HTTPS_PROXY=ONE;no_proxy=other;NO_PROXY=corp.test",
        "HTTPS_PROXY=ONE;no_proxy=;NO_PROXY=corp.test",
        "HTTPS_PROXY=ONE;NO_PROXY=a, .CORP.test.",
        "HTTPS_PROXY=ONE;NO_PROXY=orp.test",
        "HTTPS_PROXY=ONE;NO_PROXY=*",
    ] {
        let text = case
            .replace("ONE", &one.to_string())
            .replace("TWO", &two.to_string());
        let variables = Vec::from_iter(text.split(';').filter_map(|it| it.split_once('=')));
        let resolved = format!("llm.corp.test:{}:127.0.0.1", direct.port());
        let mut curl = Command::new("curl");
        curl.args(["-q", "--resolve", &resolved, &url]).env_clear();
        curl.envs(variables.clone()).output().unwrap();

        let proxies = Proxies::from_vars(variables);
        let ours = match proxies.route(&url.parse().unwrap()).unwrap() {
            Some(proxy) => {
                let login = proxy
                    .authorization()
                    .map(|it| it.to_str().unwrap().to_owned());
                (proxy.authority(), login)
            }
            None => (direct.to_string(), None),
        };
        assert_eq!(ours, requests.try_recv().unwrap(), "{case}");
    }
}

#[test]
fn what_only_node_takes_is_read_as_node_reads_it() {
    for (url, authority) in [
        ("http://proxy.test", "proxy.test:80"),
        ("http://proxy.test:", "proxy.test:80"),
        ("https://Proxy.test", "proxy.test:443"),
        ("http://me:p@ss@[fd00::1]:1", "[fd00::1]:1"),
    ] {
        let found = route(&[("HTTP_PROXY", url)], "http://a.test");
        assert_eq!(found.unwrap().unwrap(), authority);
    }
}

#[test]
fn no_proxy_is_read_as_people_write_it() {
    for (except, direct, proxied) in [
        ("*.corp", "llm.corp:443", "corp.example:443"),
        ("a.test LLM.corp.\tb.test", "llm.corp.", "x.corp:443"),
        ("a.test, llm.corp:8443", "llm.corp:8443", "llm.corp:443"),
        ("llm.corp:443", "llm.corp", "llm.corp:8443"),
        ("10.0.0.0/8,", "10.1.2.3:443", "11.1.2.3:443"),
        ("[fd00::1]:8443", "[fd00::1]:8443", "[fd00::1]:443"),
        ("fd00::1", "[fd00::1]:443", "[fd00::2]:443"),
        ("fd00::/8", "[fd00::1]:443", "[fe00::1]:443"),
        ("*:81", "10.1.2.3:81", "10.1.2.3:443"),
        ("*. .* **", "LOCALHOST", "a.test"),
        ("", "[::ffff:127.0.0.2]", "localhost.test"),
    ] {
        let variables = [("HTTPS_PROXY", "proxy.test"), ("NO_PROXY", except)];
        let is_proxied = |host| {
            route(&variables, &format!("https://{host}"))
                .unwrap()
                .is_some()
        };
        assert!(!is_proxied(direct) && is_proxied(proxied), "{except}");
    }
}

#[test]
fn a_proxy_that_cannot_be_used_is_never_bypassed() {
    for url in [
        "socks5://proxy.test",
        "http://",
        "a b",
        "proxy.test:0",
        "proxy.test:65536",
        "http://me:1/2@proxy.test",
        "http://me:%ff@proxy.test",
    ] {
        let variables = [("all_proxy", url), ("NO_PROXY", "inside.test")];
        assert_eq!(
            route(&variables, "https://a.test"),
            Err(InvalidProxy("all_proxy")),
            "{url}"
        );
        assert_eq!(route(&variables, "https://inside.test"), Ok(None));
        assert!(Proxies::from_vars(variables).all().is_err());
    }
}
